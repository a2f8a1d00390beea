"""What measures a host, and when."""
