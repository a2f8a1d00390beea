"""The one way in: executes statements and publishes rows for a caller."""
