"""Recipes over the kernel, such as choosing bounds and drawing quantiles. They see noisy values only."""
