-- The commits that the other tables do not have yet. `journal/mod.rs` explains it. Its rows live for a few seconds, so
-- it is vacuumed by their number, whatever its size.
CREATE TABLE trainstop_journal (
    number   bigint PRIMARY KEY,
    stamp    bigint NOT NULL,
    last_seq bigint NOT NULL,
    events   bytea NOT NULL,
    sealed   bytea NOT NULL
) WITH (
    toast_tuple_target = 8160, vacuum_truncate = false, toast.vacuum_truncate = false,
    autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_scale_factor = 0
);

-- The count of commits is now the number of the journal's last row, or 0 while the journal is empty.
UPDATE trainstop_store SET commits = 0;

-- The compressed lines of the events that come just before this row's. `backend/events.rs` explains it.
ALTER TABLE trainstop_events ADD earlier bytea;

-- What is compressed or sealed does not compress again.
ALTER TABLE trainstop_journal ALTER events SET STORAGE EXTERNAL, ALTER sealed SET STORAGE EXTERNAL;
ALTER TABLE trainstop_events ALTER earlier SET STORAGE EXTERNAL;
