-- The hosts that each job has run on: the first of the two tables behind job_locations.
CREATE TABLE job_hosts (
  gid      TEXT,     -- The global job id.
  owner    TEXT,     -- Whose job it is.
  host     TEXT,     -- Where it runs.
  node     TEXT,     -- The node that keeps its records: that host's own, unless it reports over the network.
  verified BOOLEAN,  -- As in jobs, for its latest run there.
  PRIMARY KEY (gid, owner, host)
) WITH (host = host, history = '1 day');

GRANT SELECT ON job_hosts TO PUBLIC WHERE owner = current_user;
