-- What each run used, against what it was granted. The ratios are NULL where nothing was granted.
CREATE VIEW job_efficiency AS
SELECT
  gid, owner, host, run, state, verified, parent_gid, user_name, wall_seconds,
  granted_cores,
  cpu_seconds / nullif(wall_seconds, 0) AS used_cores,
  cpu_seconds / nullif(wall_seconds * granted_cores, 0) AS cpu_efficiency,
  wall_seconds * granted_cores - cpu_seconds AS idle_core_seconds,
  granted_memory_bytes,
  peak_memory_bytes,
  peak_memory_bytes / nullif(granted_memory_bytes, 0) AS memory_efficiency
FROM monitor.jobs;

GRANT SELECT ON job_efficiency TO PUBLIC;
