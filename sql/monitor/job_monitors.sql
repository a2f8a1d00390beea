-- The nodes that keep records of jobs: the second of the two tables behind job_locations.
CREATE TABLE job_monitors (
  node TEXT PRIMARY KEY,  -- The node's name.
  site TEXT,              -- Its site.
  url  TEXT               -- Its address; NULL if it cannot be dialled.
) WITH (host = node, history = '1 day');

GRANT SELECT ON job_monitors TO PUBLIC;
