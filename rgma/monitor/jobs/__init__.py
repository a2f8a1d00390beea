"""Jobs as tables: what wrappers report, and what the kernel shows of batch jobs."""
