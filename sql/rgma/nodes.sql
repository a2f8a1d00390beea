-- The nodes that have joined.
CREATE TABLE nodes (
  name          TEXT,       -- Its --name.
  site          TEXT,       -- Its --site.
  url           TEXT,       -- Where other nodes dial it; NULL if they do not.
  parent        TEXT,       -- The node that it joined; NULL if it keeps the catalog.
  outbound_only BOOLEAN,    -- Whether it is never dialled, as behind a firewall.
  is_worker     BOOLEAN,    -- Whether it is trusted with nothing but its own rows.
  state         TEXT,       -- up; away if its lease has lapsed; lost if a new data folder has its name.
  last_seen     TIMESTAMP   -- When it last reported; NULL while it is up.
)
