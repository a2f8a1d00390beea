-- How many tasks want a processor or wait for a disk, on each host.
CREATE TABLE host_load (
  host   TEXT,      -- The node's name.
  time   TIMESTAMP, -- When it was measured.
  load1  DOUBLE,    -- Tasks, averaged over 1 minute.
  load5  DOUBLE,    -- Tasks, averaged over 5 minutes.
  load15 DOUBLE,    -- Tasks, averaged over 15 minutes.
  cpus   INTEGER    -- Count of logical processors.
) WITH (measured = true, host = host, time = time, history = '7 days');

GRANT SELECT ON host_load TO PUBLIC;
