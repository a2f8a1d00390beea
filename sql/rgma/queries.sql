-- The running queries, and the last 1,000 that ended.
CREATE TABLE queries (
  node      TEXT,       -- The node that was asked.
  id        BIGINT,     -- Counts from 1 at each start of that node.
  sql       TEXT,       -- The first 4,096 characters of the statement.
  state     TEXT,       -- running, done, failed or cancelled.
  caller    TEXT,       -- Who asked.
  client    TEXT,       -- The caller's address.
  started   TIMESTAMP,  -- When it began.
  seconds   DOUBLE,     -- How long it took; NULL while it runs.
  row_count BIGINT,     -- Rows in its result, once it is done.
  error     TEXT        -- Why it failed.
)
