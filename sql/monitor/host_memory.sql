-- Each host's memory.
CREATE TABLE host_memory (
  host             TEXT,      -- The node's name.
  time             TIMESTAMP, -- When it was measured.
  total_bytes      BIGINT,    -- Bytes in all.
  available_bytes  BIGINT,    -- Bytes that programs can take without swapping.
  used_bytes       BIGINT,    -- Bytes that they cannot.
  free_bytes       BIGINT,    -- Bytes that hold nothing, not even cache.
  cached_bytes     BIGINT,    -- Bytes of page cache and reclaimable slabs.
  swap_total_bytes BIGINT,    -- Bytes of swap space.
  swap_used_bytes  BIGINT     -- Bytes of it in use.
) WITH (measured = true, host = host, time = time, history = '7 days');

GRANT SELECT ON host_memory TO PUBLIC;
