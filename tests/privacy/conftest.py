from queries.shop import quick_ledger  # noqa: F401
