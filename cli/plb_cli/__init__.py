"""The `plb` command: arguments in, text out. The logic is in plb_engine."""
