-- Which nodes have rows of which tables.
CREATE TABLE holdings (
  node       TEXT,  -- The node.
  table_name TEXT,  -- The table.
  kind       TEXT,  -- stored, or on demand.
  predicate  TEXT   -- What all of those rows satisfy; NULL if nothing is promised.
)
