-- Each process. Unless a control gives it a period, it is measured only on demand.
CREATE TABLE processes (
  host             TEXT,      -- The node's name.
  time             TIMESTAMP, -- When it was measured.
  pid              INTEGER,   -- Its id.
  started          TIMESTAMP, -- When it began. With the pid, this tells it from a later one.
  ppid             INTEGER,   -- Its parent's id.
  owner            TEXT,      -- Its real user, as a caller's name: unix:alice.
  gid              TEXT,      -- The global id of its job, if it has one.
  gid_verified     BOOLEAN,   -- False if only its environment says so.
  name             TEXT,      -- The program.
  command          TEXT,      -- The first 4,096 characters of its command line.
  state            TEXT,      -- Such as running, sleeping or disk-sleep.
  threads          INTEGER,   -- Count of threads.
  cpu_seconds      DOUBLE,    -- Seconds of CPU that it has used itself.
  cpu_percent      DOUBLE,    -- Percent of one processor.
  interval_seconds DOUBLE,    -- Seconds that cpu_percent covers: since an earlier reading, or else since it began.
  memory_bytes     BIGINT,    -- Bytes resident.
  virtual_bytes    BIGINT     -- Bytes of address space.
) WITH (measured = true, host = host, time = time, history = '7 days');

GRANT SELECT ON processes TO PUBLIC WHERE owner = current_user;
