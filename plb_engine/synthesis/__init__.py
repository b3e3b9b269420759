"""Synthetic data: the public plan, and all that is made from noisy marginals."""
