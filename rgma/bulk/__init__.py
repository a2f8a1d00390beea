"""Arrow to and from each wire format."""
