-- The samples of the Prometheus exporters that each host's configuration lists.
CREATE TABLE metrics (
  host     TEXT,      -- The node's name.
  time     TIMESTAMP, -- When it was measured.
  exporter TEXT,      -- Its name in the configuration.
  metric   TEXT,      -- The sample's name. The node adds up, which is 1 if the exporter was read and 0 if not.
  labels   TEXT,      -- A JSON object with sorted keys. labels->>'cpu' is one label.
  value    DOUBLE,    -- In the unit that the metric's name gives.
  type     TEXT,      -- counter, gauge, histogram, summary or untyped.
  error    TEXT       -- Why up is 0.
) WITH (measured = true, host = host, time = time, history = '7 days');
