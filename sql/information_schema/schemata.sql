-- The virtual databases.
CREATE TABLE schemata (
  schema_name TEXT  -- Its name.
)
