-- Each host's sensors, and how they fare.
CREATE TABLE sensors (
  host           TEXT,      -- The node's name.
  time           TIMESTAMP, -- When it was measured.
  sensor         TEXT,      -- Its name, and that of its table.
  kind           TEXT,      -- built-in, script or python.
  state          TEXT,      -- ok, failed, timed out, off, or unused if it has yet to run.
  period_seconds DOUBLE,    -- Seconds between its scheduled samples. NULL if it has none.
  last_run       TIMESTAMP, -- When it last began to measure.
  last_seconds   DOUBLE,    -- Seconds that this took.
  runs           BIGINT,    -- Count of measurements since the node started.
  failures       BIGINT,    -- Count of those that failed.
  error          TEXT       -- Why the last one failed.
) WITH (measured = true, host = host, time = time, history = '7 days');
