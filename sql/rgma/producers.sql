-- The producers whose leases are current.
CREATE TABLE producers (
  node          TEXT,       -- The node that it publishes to.
  id            TEXT,       -- The id that it chose.
  table_name    TEXT,       -- The table that it publishes to.
  predicate     TEXT,       -- What it declared of all its rows; NULL if nothing.
  caller        TEXT,       -- Who declared it.
  client        TEXT,       -- The address that it was declared from.
  declared      TIMESTAMP,  -- When its lease began.
  lease_expires TIMESTAMP,  -- When it will be forgotten, unless it writes or renews; NULL if on demand.
  row_count     BIGINT      -- Rows published since it was declared.
)
