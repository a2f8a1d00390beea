-- The communication matrix: what each rank has sent to each other, over all of the job's runs.
CREATE VIEW trace_matrix (
  gid      VARCHAR,  -- The global job id.
  owner    VARCHAR,  -- Whose job it is.
  sender   INTEGER,  -- A rank.
  receiver INTEGER,  -- A rank.
  messages BIGINT,   -- Point-to-point and multicast messages, with those in summaries.
  bytes    BIGINT,   -- Their total size.
  is_exact BOOLEAN   -- No event of the sender was lost, and its tracing was never off.
) AS
WITH totals AS (
  SELECT gid, owner, rank, peer, kind IN ('send', 'multicast') AS is_message,
    sum(coalesce(count, 1)) AS messages, sum(bytes) AS bytes
  FROM monitor.trace_events
  WHERE kind IN ('send', 'multicast', 'lost', 'mode', 'end')
    AND (kind NOT IN ('mode', 'end') OR name IN ('off', 'damaged'))
  GROUP BY gid, owner, rank, peer, is_message
)
SELECT gid, owner, rank AS sender, peer AS receiver, messages::BIGINT AS messages, bytes::BIGINT AS bytes,
  bool_and(is_message) OVER (PARTITION BY gid, owner, rank) AS is_exact
FROM totals
QUALIFY is_message;

GRANT SELECT ON trace_matrix TO PUBLIC;
