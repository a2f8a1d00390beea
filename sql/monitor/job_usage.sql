-- What each job uses over time: often at first, then every 30 seconds, and at its end.
CREATE TABLE job_usage (
  gid          TEXT,       -- The global job id.
  owner        TEXT,       -- Whose job it is.
  host         TEXT,       -- Where it runs.
  run          TEXT,       -- As in jobs.
  time         TIMESTAMP,  -- When it was measured.
  cpu_seconds  DOUBLE,     -- CPU seconds since it started.
  cores        DOUBLE,     -- Cores kept busy since the sample before.
  memory_bytes BIGINT,     -- Bytes resident, summed over its processes.
  processes    INTEGER     -- How many it has.
) WITH (host = host, time = time, history = '7 days');

GRANT SELECT ON job_usage TO PUBLIC WHERE owner = current_user;
