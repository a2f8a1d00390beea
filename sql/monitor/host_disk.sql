-- Each mounted file system.
CREATE TABLE host_disk (
  host             TEXT,      -- The node's name.
  time             TIMESTAMP, -- When it was measured.
  mount            TEXT,      -- Where it is mounted.
  device           TEXT,      -- What is mounted.
  type             TEXT,      -- Such as ext4 or nfs4.
  total_bytes      BIGINT,    -- Bytes in all.
  used_bytes       BIGINT,    -- Bytes in use.
  available_bytes  BIGINT,    -- Bytes that users other than root can still write.
  used_percent     DOUBLE,    -- Percent used, of the used and available bytes, as df has it.
  total_inodes     BIGINT,    -- Count of files that it can hold.
  available_inodes BIGINT,    -- Count of files that can still be made.
  read_bytes       BIGINT,    -- Bytes read from its device since boot. NULL if that is not a local one.
  written_bytes    BIGINT,    -- Bytes written to its device since boot.
  error            TEXT       -- Why it could not be measured, such as a dead server.
) WITH (measured = true, host = host, time = time, history = '7 days');

GRANT SELECT ON host_disk TO PUBLIC;
