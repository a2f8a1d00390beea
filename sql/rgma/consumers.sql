-- The subscriptions that are running.
CREATE TABLE consumers (
  node       TEXT,       -- The node that serves it.
  id         BIGINT,     -- Counts from 1 at each start of that node.
  table_name TEXT,       -- The table that it follows.
  sql        TEXT,       -- Its SELECT.
  caller     TEXT,       -- Who subscribed.
  client     TEXT,       -- The subscriber's address.
  started    TIMESTAMP,  -- When it began or resumed.
  backlog    BIGINT      -- Rows of the table on that node that it has yet to pass.
)
