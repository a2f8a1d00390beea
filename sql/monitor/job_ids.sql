-- How a job's ids relate: a row for each wrapper, batch step and prolog of a run.
CREATE TABLE job_ids (
  gid               TEXT,       -- The global job id.
  owner             TEXT,       -- Whose job it is.
  host              TEXT,       -- Where it runs.
  part              TEXT,       -- Names this row within the job.
  run               TEXT,       -- As in jobs.
  kind              TEXT,       -- wrapper, nested (in a wrapper of the same job), script, step or prolog.
  batch_system      TEXT,       -- slurm, sge, pbs, lsf or condor.
  batch_id          TEXT,       -- The job's id there.
  pid               INTEGER,    -- The wrapped command's process, or the batch daemon's.
  pid_started       TIMESTAMP,  -- When that process started, since pids are reused.
  keeper            TEXT,       -- BOOT:PID:TICKS of the process that all of its own descend from.
  uid               BIGINT,     -- The user id that it runs as.
  started           TIMESTAMP,  -- When it began.
  ended             TIMESTAMP,  -- When it ended, or was last seen.
  status            INTEGER,    -- Its exit status; negative for a signal.
  lost              BOOLEAN,    -- Whether its wrapper went without a last report.
  cpu_seconds       DOUBLE,     -- Its CPU seconds, once it has ended.
  PRIMARY KEY (gid, owner, host, part)
) WITH (host = host, history = '7 days');

GRANT SELECT ON job_ids TO PUBLIC WHERE owner = current_user;
