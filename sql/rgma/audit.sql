-- Every change of the schema, of a rule or of a token. Callers who are not admins see only their own.
CREATE TABLE audit (
  time   TIMESTAMP,  -- When it was made.
  node   TEXT,       -- The node that was asked.
  caller TEXT,       -- Who asked.
  client TEXT,       -- The caller's address.
  kind   TEXT,       -- schema, rule, token or node.
  detail TEXT        -- The first 4,096 characters of the statement, or what was done.
)
