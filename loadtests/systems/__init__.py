"""The systems under test. To add a peer, implement `System` or `Server` and name it in a row."""
