-- What became of each control, at each host.
CREATE TABLE control_results (
  host    TEXT,      -- The node that was to act.
  caller  TEXT,      -- Who asked.
  id      TEXT,      -- The control's.
  dry_run BOOLEAN,   -- The control's.
  time    TIMESTAMP, -- When it reached this state. For one that never reached its host, when it was asked.
  action  TEXT,      -- The control's.
  target  TEXT,      -- The control's.
  state   TEXT,      -- running, done, would run, refused, failed, expired, or interrupted if the node stopped meanwhile.
  message TEXT,      -- What was done, or why not.
  PRIMARY KEY (host, caller, id, dry_run)
) WITH (host = host, time = time, history = '90 days', latest = '90 days');

GRANT SELECT ON control_results TO PUBLIC WHERE caller = current_user;
