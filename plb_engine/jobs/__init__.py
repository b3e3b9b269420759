"""A private release from start to end: plan, charge, run, store."""
