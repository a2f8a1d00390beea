-- The nodes that keep records of jobs: the second of the two tables behind job_locations.
CREATE TABLE job_monitors (
  node TEXT PRIMARY KEY,  -- The node's name.
  site TEXT,              -- Its site.
  url  TEXT               -- Its address or, if it cannot be dialled, that of the node that it joined.
) WITH (host = node, history = '1 day');

GRANT SELECT ON job_monitors TO PUBLIC;
