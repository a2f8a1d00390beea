-- The columns of each declared index.
CREATE TABLE indexes (
  table_schema     TEXT,    -- The table's virtual database.
  table_name       TEXT,    -- The table's name.
  index_name       TEXT,    -- The index's name.
  column_name      TEXT,    -- One of its columns.
  ordinal_position INTEGER  -- That column's place in the index, from 1.
)
