-- Batch systems' own records, from `rgma load`. Seconds and cores may be summed over rows.
CREATE TABLE accounting (
  gid                  TEXT,       -- As in jobs.
  run                  TIMESTAMP,  -- Tells a job's runs: Slurm's time of submission, or Grid Engine's of start.
  step                 TEXT,       -- The task of a tight Grid Engine job; empty for the job itself.
  system               TEXT,       -- slurm or sge.
  batch_id             TEXT,       -- The id as that system shows it.
  owner                TEXT,       -- unix: and the user's name.
  name                 TEXT,       -- The job's name.
  account              TEXT,       -- What it is charged to.
  queue                TEXT,       -- Its queue or partition.
  hosts                TEXT,       -- Its host, or Slurm's list of them.
  state                TEXT,       -- running, done, failed, killed or lost.
  exit_code            INTEGER,    -- As a shell has it.
  submitted            TIMESTAMP,  -- When it was submitted.
  started              TIMESTAMP,  -- When it began; NULL if it never did.
  ended                TIMESTAMP,  -- When it ended.
  wall_seconds         DOUBLE,     -- Seconds that it ran; NULL for a task.
  cpu_seconds          DOUBLE,     -- User and system seconds.
  peak_memory_bytes    BIGINT,     -- The most bytes that one of its tasks had resident.
  granted_cores        INTEGER,    -- Cores or slots over all its hosts; NULL for a task.
  granted_memory_bytes BIGINT,     -- Bytes over all its hosts.
  PRIMARY KEY (gid, run, step)
) WITH (history = '1 day');

GRANT SELECT ON accounting TO PUBLIC WHERE owner = current_user;
