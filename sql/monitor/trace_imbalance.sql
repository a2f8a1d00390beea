-- How evenly each region's own time is spread over a job's ranks.
CREATE VIEW trace_imbalance (
  gid            VARCHAR,  -- The global job id.
  owner          VARCHAR,  -- Whose job it is.
  name           VARCHAR,  -- The region. (program) is the time outside all regions and traced calls.
  ranks          BIGINT,   -- How many ranks run it. The others are left out.
  mean_seconds   DOUBLE,   -- A rank's own time in it, on average.
  max_seconds    DOUBLE,   -- That of the slowest rank.
  slowest_rank   INTEGER,  -- Which that is.
  slowest_host   VARCHAR,  -- Where it runs.
  excess_seconds DOUBLE,   -- The maximum less the mean: what an even spread would save.
  is_exact       BOOLEAN   -- No event of these ranks was lost, and their tracing was never off.
) AS
WITH ranks AS (
  SELECT gid, owner, name, rank, arg_max(host, own_seconds) AS main_host, sum(own_seconds) AS own,
    bool_and(is_exact) AS is_whole
  FROM monitor.trace_profile
  WHERE rank IS NOT NULL
  GROUP BY gid, owner, name, rank
)
SELECT
  gid, owner, name, count(*) AS ranks, avg(own) AS mean_seconds, max(own) AS max_seconds,
  first(rank ORDER BY own DESC, rank) AS slowest_rank, first(main_host ORDER BY own DESC, rank) AS slowest_host,
  greatest(max(own) - avg(own), 0) AS excess_seconds, bool_and(is_whole) AS is_exact
FROM ranks
GROUP BY gid, owner, name;

GRANT SELECT ON trace_imbalance TO PUBLIC;
