"""Rows become integer totals here. Everything is deterministic, so it runs alike in any process."""
