"""The stated limits on a query's size. Past them it is refused at once."""

MAX_LENGTH = 100_000
"""Characters of SQL."""
MAX_NESTING = 24
"""Brackets and CASE expressions inside one another; likewise slices that use one another."""
MAX_DEPTH = 100
"""Operators applied one to another, once slices and aliases are written out."""
MAX_TERMS = 100_000
"""Nodes in all of a query's expressions, once slices and aliases are written out."""
MAX_SOURCES = 32
"""Uses of tables and subqueries."""
MAX_GROUPING_SETS = 256
MAX_JOINED_ROWS = 10_000_000
"""Rows that a private join adds for one unit. This alone is no refusal, as rows decide it: the unit is left out."""
