"""Definitions of the built-in tables, a folder for each VDB."""
