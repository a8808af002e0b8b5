-- From format 1 to format 2.

-- Each row has the small appends of one transaction, as `log.rs` describes.
CREATE TABLE log (number INTEGER PRIMARY KEY, appends BLOB NOT NULL) STRICT;

-- In the order of their random ids, the receipts of one second would each change another page of the index.
ALTER TABLE receipts ADD COLUMN microsecond INTEGER NOT NULL DEFAULT 0;
DROP INDEX receipts_by_expiry;
CREATE INDEX receipts_by_expiry ON receipts (expires, microsecond);
