-- Format 1. Every later release has to open it.

CREATE TABLE tenants (name TEXT PRIMARY KEY, sequence INTEGER NOT NULL, record BLOB NOT NULL) STRICT;

-- In the next three, a value is `bytes`, or else the `parts` of `large`.
CREATE TABLE blobs (
    plugin INTEGER NOT NULL, id BLOB NOT NULL, bytes BLOB NOT NULL, large INTEGER,
    PRIMARY KEY (plugin, id)
) STRICT;

-- An actor's first entry starts with its snapshot, which is that many bytes long. All the rest is journal.
CREATE TABLE entries (
    plugin INTEGER NOT NULL, key TEXT NOT NULL, sequence INTEGER NOT NULL, version INTEGER NOT NULL,
    snapshot INTEGER NOT NULL, size INTEGER NOT NULL, bytes BLOB NOT NULL, large INTEGER,
    PRIMARY KEY (plugin, key, sequence)
) STRICT, WITHOUT ROWID;

CREATE TABLE receipts (
    plugin INTEGER NOT NULL, id BLOB NOT NULL, expires INTEGER NOT NULL,
    size INTEGER NOT NULL, bytes BLOB NOT NULL, large INTEGER,
    PRIMARY KEY (plugin, id)
) STRICT, WITHOUT ROWID;
CREATE INDEX receipts_by_expiry ON receipts (expires);

-- Sums over `entries`, and under version 0 over `receipts`.
CREATE TABLE tallies (
    plugin INTEGER NOT NULL, version INTEGER NOT NULL, actors INTEGER NOT NULL, size INTEGER NOT NULL,
    PRIMARY KEY (plugin, version)
) STRICT, WITHOUT ROWID;

-- A large value is written and removed over many transactions, so that small writes get in between.
CREATE TABLE parts (large INTEGER NOT NULL, part INTEGER NOT NULL, bytes BLOB NOT NULL, PRIMARY KEY (large, part)) STRICT;

-- Large values that no row refers to, and from when they may be removed.
CREATE TABLE loose (large INTEGER PRIMARY KEY, after INTEGER NOT NULL) STRICT;
CREATE TRIGGER blob_goes AFTER DELETE ON blobs WHEN old.large NOT NULL BEGIN INSERT INTO loose VALUES (old.large, 0); END;
CREATE TRIGGER entry_goes AFTER DELETE ON entries WHEN old.large NOT NULL BEGIN INSERT INTO loose VALUES (old.large, 0); END;
CREATE TRIGGER receipt_goes AFTER DELETE ON receipts WHEN old.large NOT NULL BEGIN INSERT INTO loose VALUES (old.large, 0); END;
