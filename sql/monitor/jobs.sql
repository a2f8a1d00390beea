-- Each run of each job, on each of its hosts.
CREATE TABLE jobs (
  gid                  TEXT,       -- The global job id. Each owner has ids of their own.
  owner                TEXT,       -- Whose job it is, as rules name them.
  host                 TEXT,       -- Where it runs.
  run                  TEXT,       -- Tells the runs of a job that is requeued or repeated.
  state                TEXT,       -- running, done, failed, killed, ended (status unknown) or lost.
  exit_code            INTEGER,    -- As a shell has it: 128 more than the signal, if one ended it.
  verified             BOOLEAN,    -- Whether the kernel, and not just the environment, ties it to this id.
  user_name            TEXT,       -- The UNIX account that it runs as.
  command              TEXT,       -- The first 1,024 characters, if it was wrapped.
  batch_system         TEXT,       -- slurm, sge, pbs, lsf or condor.
  batch_id             TEXT,       -- Its id there.
  parent_gid           TEXT,       -- The job that it runs inside, whose usage includes its own.
  started              TIMESTAMP,  -- When it began on this host.
  ended                TIMESTAMP,  -- When its last process ended.
  wall_seconds         DOUBLE,     -- Seconds from its start to its end, or to this row.
  cpu_seconds          DOUBLE,     -- User and system seconds of all its processes.
  peak_memory_bytes    BIGINT,     -- The most bytes that its processes had resident together.
  granted_cores        INTEGER,    -- Cores that the batch system gave it on this host.
  granted_memory_bytes BIGINT,     -- Bytes that the batch system gave it on this host.
  PRIMARY KEY (gid, owner, host, run)
) WITH (host = host, history = '7 days');

GRANT SELECT ON jobs TO PUBLIC WHERE owner = current_user;
