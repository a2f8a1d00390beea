-- Each traced process, and how much of what it did is in the trace.
CREATE VIEW trace_processes (
  gid         VARCHAR,       -- The global job id.
  owner       VARCHAR,       -- Whose job it is.
  host        VARCHAR,       -- Where it runs.
  pid         INTEGER,       -- The process.
  rank        INTEGER,       -- Its rank, if it has one.
  run         BIGINT,        -- Which of the job's mpiruns it is part of, from 1.
  started     TIMESTAMP_NS,  -- When its trace starts.
  last_time   TIMESTAMP_NS,  -- When its last event was.
  ending      VARCHAR,       -- exit, exec, abrupt or damaged. NULL while it runs.
  events      BIGINT,        -- How many it has recorded, with those in summaries.
  lost        BIGINT,        -- How many more were dropped.
  last_gap    TIMESTAMP_NS,  -- When it last lost events, or was switched off. NULL if never.
  summarised  BOOLEAN,       -- Some of its events are only in summaries.
  is_distinct BOOLEAN        -- The job's runs can be told apart, and no other of its processes had this pid.
) AS
WITH processes AS (
  SELECT
    gid, owner, host, pid, rank,
    coalesce(min(last_time) FILTER (kind = 'start'), min(last_time)) AS started,
    max(last_time) AS latest,
    arg_max_null(CASE kind WHEN 'end' THEN name END, last_time) FILTER (kind IN ('start', 'end')) AS ending,
    coalesce(sum(events) FILTER (kind <> 'lost'), 0)::BIGINT AS recorded,
    coalesce(sum(events) FILTER (kind = 'lost'), 0)::BIGINT AS lost,
    max(last_time) FILTER (is_gap) AS last_gap,
    count(*) FILTER (kind = 'mode' AND name = 'summaries') > 0 AS summarised,
    coalesce(sum(events) FILTER (kind = 'start'), 0)
      - coalesce(sum(events) FILTER (kind = 'end' AND name = 'exec'), 0) AS lives
  FROM monitor.trace_totals
  GROUP BY gid, owner, host, pid, rank
), numbered AS (
  -- Each mpirun has one rank 0, which starts before any of its other ranks is done.
  SELECT *, greatest(1, count(*) FILTER (rank = 0) OVER (
    PARTITION BY gid, owner ORDER BY CASE rank WHEN 0 THEN started ELSE latest END
  )) AS run
  FROM processes
), compared AS (
  SELECT *, count(rank) OVER (PARTITION BY gid, owner, run, rank) > 1 AS has_twin FROM numbered
)
SELECT
  gid, owner, host, pid, rank, run, started, latest AS last_time, ending, recorded AS events, lost, last_gap,
  summarised, lives <= 1 AND NOT bool_or(has_twin) OVER (PARTITION BY gid, owner) AS is_distinct
FROM compared;

GRANT SELECT ON trace_processes TO PUBLIC;
