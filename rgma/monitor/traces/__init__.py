"""Traces as tables: reading the host's traced jobs, taking wrappers' events, and switching both."""
