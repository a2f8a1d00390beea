"""Secondary producers: archives, which copy rows, and roll-ups, which keep their aggregates."""
