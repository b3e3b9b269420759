"""Stored cells to typed values. Every expression here is total, and reads one row at a time."""
