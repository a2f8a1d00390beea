-- The call that each thread is in now, or was in when its process was killed.
CREATE VIEW trace_open_calls (
  gid       VARCHAR,       -- The global job id.
  owner     VARCHAR,       -- Whose job it is.
  host      VARCHAR,       -- Where the process runs.
  pid       INTEGER,       -- The process.
  rank      INTEGER,       -- Its rank, if it has one.
  thread    INTEGER,       -- From 0.
  name      VARCHAR,       -- The innermost open region.
  peer      INTEGER,       -- The rank that the call names. NULL for none, or for any.
  tag       INTEGER,       -- The tag that it names. NULL for none, or for any.
  since     TIMESTAMP_NS,  -- When it was entered.
  seconds   DOUBLE,        -- From then until now, or until the process ended.
  stack     VARCHAR,       -- All the open regions, outermost first, with ' > ' between.
  has_ended BOOLEAN,       -- The process died in this call.
  is_exact  BOOLEAN        -- No event has been missed since.
) AS
WITH innermost AS (
  -- With FILTER, and no WHERE, this shares one scan with trace_processes.
  SELECT
    gid, owner, host, pid, thread,
    arg_max_null(name, depth) FILTER (is_open) AS call, max(last_time) FILTER (is_open) AS since,
    arg_max_null(last_peer, depth) FILTER (is_open) AS peer, arg_max_null(last_tag, depth) FILTER (is_open) AS tag,
    string_agg(name, ' > ' ORDER BY depth) FILTER (is_open) AS stack
  FROM monitor.trace_totals
  GROUP BY gid, owner, host, pid, thread
  HAVING bool_or(is_open)
)
SELECT
  p.gid, p.owner, p.host, p.pid, p.rank, i.thread, i.call AS name, i.peer, i.tag, i.since,
  greatest(CASE WHEN p.ending IS NULL THEN epoch_ns(now()) ELSE epoch_ns(p.last_time) END - epoch_ns(i.since), 0) / 1e9
    AS seconds,
  i.stack, p.ending IS NOT NULL AS has_ended, coalesce(p.last_gap < i.since, true) AS is_exact
FROM monitor.trace_processes AS p
JOIN innermost AS i ON i.gid = p.gid AND i.owner = p.owner AND i.host = p.host AND i.pid = p.pid
WHERE p.ending IS DISTINCT FROM 'exit';

GRANT SELECT ON trace_open_calls TO PUBLIC;
