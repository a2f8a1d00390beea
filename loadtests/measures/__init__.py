"""A measure is a function of the lab and a kind of system. It checks its result and returns one figure."""
