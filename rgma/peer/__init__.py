"""Calls between nodes, and the links that carry them."""
