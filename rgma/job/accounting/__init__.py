"""Readers of batch systems' own records, which give rows of monitor.accounting."""
