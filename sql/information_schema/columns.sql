-- The columns of each table and view.
CREATE TABLE columns (
  table_schema     TEXT,     -- The table's virtual database.
  table_name       TEXT,     -- The table's name.
  column_name      TEXT,     -- The column's name.
  ordinal_position INTEGER,  -- Its place in the table, from 1.
  data_type        TEXT,     -- Its type, with any length.
  is_nullable      TEXT,     -- YES or NO.
  key_position     INTEGER,  -- Its place in the primary key, from 1; NULL if it has none.
  column_comment   TEXT      -- The comment beside its definition.
)
