-- The access rules of all that the caller may alter.
CREATE TABLE grants (
  table_schema TEXT,  -- The VDB.
  table_name   TEXT,  -- The table or view; NULL if the rule is for the whole VDB.
  grantee      TEXT,  -- A user, GROUP and its name, PUBLIC, or an R-GMA rule's credentials.
  action       TEXT,  -- SELECT, INSERT, DELETE, DESCRIBE, ALTER or CREATE.
  predicate    TEXT   -- The rows that it is for; NULL if all.
)
