"""The schema, and the registry of producers."""
