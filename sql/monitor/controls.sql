-- A row here asks a host to act. Its outcome is in control_results.
CREATE TABLE controls (
  host     TEXT,      -- The node that is to act, or * for each one that it concerns.
  action   TEXT,      -- What to do.
  target   TEXT,      -- A sensor, a job's global id, or an action that the host lists.
  value    TEXT,      -- What the action needs, such as a period or a signal.
  dry_run  BOOLEAN,   -- True only to learn what would happen.
  id       TEXT,      -- Random unless given. A host runs each id of a caller at most once.
  expires  TIMESTAMP, -- It does not start after this. By default a minute from now, and at most a day.
  caller   TEXT,      -- Who asked. The node fills this in.
  by_admin BOOLEAN    -- Whether that was an admin. The node fills this in.
) WITH (host = host, history = '90 days');

GRANT SELECT ON controls TO PUBLIC WHERE caller = current_user;
GRANT INSERT ON controls TO PUBLIC WHERE action IN ('signal_job', 'trace_job');
