"""Model metrics, comparisons and membership attacks: exact and local, or differentially private."""
