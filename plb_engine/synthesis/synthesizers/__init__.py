"""The private steps of synthesis, one synthesiser to a file."""
