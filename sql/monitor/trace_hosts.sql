-- How each job is traced on each of its hosts. Its history has every change.
CREATE TABLE trace_hosts (
  gid          TEXT,     -- The global job id.
  owner        TEXT,     -- Whose job it is.
  host         TEXT,     -- Where it runs.
  is_live      BOOLEAN,  -- Whether more events may come.
  mode         TEXT,     -- on, summaries or off.
  reason       TEXT,     -- Why the mode last changed.
  clock_offset BIGINT,   -- Nanoseconds that were added to this host's clock, to give its events' times.
  clock_error  BIGINT,   -- The most nanoseconds that this can be out by. NULL if it could not be measured.
  unstored     BIGINT,   -- Events that were read and then refused, as by a full disk.
  PRIMARY KEY (gid, owner, host)
) WITH (host = host, history = '7 days');

GRANT SELECT ON trace_hosts TO PUBLIC WHERE owner = current_user;
