"""The one path of a private release: plan, charge, draw, store."""
