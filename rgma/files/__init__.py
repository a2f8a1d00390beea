"""Readers for the files that sites already have, and the tables that hold them."""
