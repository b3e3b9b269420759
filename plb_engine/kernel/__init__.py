"""The only code that holds exact totals. They leave it by noise, by a threshold or by a choice, against a charge."""
