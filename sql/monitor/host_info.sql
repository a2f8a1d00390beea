-- What each host is.
CREATE TABLE host_info (
  host         TEXT,      -- The node's name.
  time         TIMESTAMP, -- When it was measured.
  site         TEXT,      -- The site that its node belongs to.
  os           TEXT,      -- The distribution and its version.
  kernel       TEXT,      -- The kernel's release.
  architecture TEXT,      -- Such as x86_64.
  cpu_model    TEXT,      -- NULL if the kernel does not name it.
  cpus         INTEGER,   -- Count of logical processors.
  cores        INTEGER,   -- Count of physical cores.
  memory_bytes BIGINT,    -- Bytes of memory.
  booted       TIMESTAMP  -- When it started.
) WITH (measured = true, host = host, time = time, history = '7 days');

GRANT SELECT ON host_info TO PUBLIC;
