"""The /v1 receipts and exports as typed structures. `msgspec.convert` checks JSON against one, and drops all else."""
