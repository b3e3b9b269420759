"""Choices that affect accuracy alone: they see noisy values and public facts, never a row or an exact total."""
