-- The views.
CREATE TABLE views (
  table_schema    TEXT,  -- Its virtual database.
  table_name      TEXT,  -- Its name.
  view_definition TEXT   -- Its SELECT.
)
