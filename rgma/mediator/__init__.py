"""Turns a query into a plan. No I/O."""
