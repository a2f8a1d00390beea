-- The tables and views.
CREATE TABLE tables (
  table_schema  TEXT,  -- Its virtual database.
  table_name    TEXT,  -- Its name.
  table_type    TEXT,  -- BASE TABLE, ON DEMAND or VIEW.
  time_column   TEXT,  -- The column that stamps its rows; NULL if arrival does.
  history       TEXT,  -- How long history is kept; NULL is for ever.
  latest        TEXT,  -- How long a latest row lasts; NULL is for ever.
  table_comment TEXT   -- The comment above its CREATE TABLE.
)
