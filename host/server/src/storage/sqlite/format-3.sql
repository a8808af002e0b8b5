-- From format 2 to format 3.

-- The actors that may have mail from themselves.
CREATE TABLE restless (plugin INTEGER NOT NULL, key TEXT NOT NULL, PRIMARY KEY (plugin, key)) STRICT, WITHOUT ROWID;
