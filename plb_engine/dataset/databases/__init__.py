"""Tables in databases, which are only ever read."""
