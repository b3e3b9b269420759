"""The private steps. Only this package sees exact totals and draws noise."""
