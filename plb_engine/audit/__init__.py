"""An empirical audit: how well an observer can tell made-up neighbouring tables apart."""
