-- One row: the highest version that a deleted record had. A new record's version starts above it.
-- A write that expects a deleted record's version then cannot match a new record with the same key.
CREATE TABLE deleted_records (version INTEGER NOT NULL) STRICT;
INSERT INTO deleted_records VALUES (0);
CREATE TRIGGER record_deleted AFTER DELETE ON records BEGIN
    UPDATE deleted_records SET version = old.version WHERE version < old.version;
END;
