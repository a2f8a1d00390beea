-- Where a job runs, and the address of a node that answers for it.
CREATE VIEW job_locations AS
SELECT h.gid, h.host, m.site, m.url, h.owner, h.verified
FROM monitor.job_hosts AS h JOIN monitor.job_monitors AS m ON m.node = h.node;

GRANT SELECT ON job_locations TO PUBLIC;
