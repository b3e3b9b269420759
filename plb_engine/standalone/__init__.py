"""Mechanisms that are called from Python, on the same kernels and budgets as queries. Each has a file of its own."""
