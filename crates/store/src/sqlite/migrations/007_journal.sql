-- The commits that the other tables do not have yet. `journal/mod.rs` explains it.
CREATE TABLE journal (
    number   INTEGER PRIMARY KEY,
    stamp    INTEGER NOT NULL,
    last_seq INTEGER NOT NULL,
    events   BLOB NOT NULL,
    sealed   BLOB NOT NULL
) STRICT;

-- The number of the journal's last row, or 0 while the journal is empty.
ALTER TABLE store ADD COLUMN commits INTEGER NOT NULL DEFAULT 0;
ALTER TABLE store DROP COLUMN probes;

-- The compressed lines of the events that come just before this row's. `backend/events.rs` explains it.
ALTER TABLE events ADD COLUMN earlier BLOB;

-- A large action is stored here, and its `sealed` is empty. SQLite can write a row's last column without copying it.
ALTER TABLE actions ADD COLUMN large BLOB;
