"""Runs plans, one-time and continuous."""
