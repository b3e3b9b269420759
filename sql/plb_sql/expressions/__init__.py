"""Row expressions: allow-listed SQL scalars become total Polars expressions with public facts."""
