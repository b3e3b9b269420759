"""A run as one HTML page: a local one drawn from its receipt, and a shareable one drawn from its export alone."""
