-- Entries are found by keyed digests of names that are not stored, so that key outlives a rotation of the root key. It is
-- kept here, sealed, from the first rotation on.
ALTER TABLE store ADD COLUMN lookup_key BLOB;
