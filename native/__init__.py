"""The C side of tracing: its libraries, its header, and the MPI wrappers that each site compiles."""
