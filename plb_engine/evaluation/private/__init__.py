"""Evaluation under differential privacy, through the same measures, bounding and ledger as queries."""
