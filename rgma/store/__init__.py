"""One node's rows: journal, segments, latest view and retention."""
