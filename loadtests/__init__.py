"""The benchmark: a node and its peers, given the same work in the same run. `rows.py` lists the work."""
