"""Primary and on-demand producers."""
