"""A node's wiring and its HTTP doors."""
