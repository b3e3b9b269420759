"""The stated limits on a query's size. Past them it is refused at once."""

MAX_LENGTH = 100_000
"""Characters of SQL."""
MAX_NESTING = 24
"""Brackets and CASE expressions inside one another; likewise slices that use one another."""
MAX_DEPTH = 100
"""Operators applied one to another, once slices and aliases are written out."""
MAX_ADDED_TERMS = 5_000
"""Nodes that translating from a dialect adds. It copies arguments, so nested calls would grow exponentially."""
MAX_TERMS = 100_000
"""Nodes in all of a query's expressions, once slices and aliases are written out."""
MAX_SOURCES = 32
"""Uses of tables and subqueries."""
MAX_GROUPING_SETS = 256
MAX_ID_BUCKETS = 10_000
"""Values of a key that is computed from the unit alone."""
MAX_DERIVED_ROWS = 25_000_000
MAX_DERIVED_SECONDS = 60
MAX_DERIVED_MEMORY = 2 * 10**9
"""For SQL over public and noisy tables. The time includes its intervals, which are empty if it runs out."""
MAX_JOINED_ROWS = 10_000_000
"""Rows that a private join adds for one unit. This alone is no refusal, as rows decide it: the unit is left out."""
MAX_FAN_OUT = 50_000
"""Rows that joins make of each row that is read. `fan_out.py` says how it is kept."""
MAX_TEXT_BYTES = 10_000
"""Bytes to which a function may lengthen a text. Rows decide this too: a longer result is NULL."""
MAX_LATE_TEXT_BYTES = 1_000
"""Bytes of a text in a noisy result that private rows are joined to. A longer one is NULL."""
MAX_BYTES_PER_ROW = 100_000_000
"""Bytes that a query's joins and expressions together make of one row, whose texts count as CELL_BYTES each."""
MAX_BYTES_PER_UNIT = 100_000_000
"""Bytes that a query makes of one unit, past PLAIN_ROW_BYTES a row. `unit_growth.py` says how it is kept."""
PLAIN_ROW_BYTES = 64
ORDINARY_FAN_OUT = 100
ORDINARY_BYTES = 32_000
ORDINARY_TEXT_BYTES = 1_000
"""A query that makes no more rows, bytes or text than these of each row that is read leaves out no unit."""
CELL_BYTES = 32
NUMBER_BYTES = 8
