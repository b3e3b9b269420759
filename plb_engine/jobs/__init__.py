"""Job files: several answers under one charge, with their receipt and output files."""
