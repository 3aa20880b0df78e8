-- Every index costs each commit a page, so a call that needs no person touches as few as can be.

-- `sealed` is the whole action. The other columns repeat only what lists and the sweeper choose by.
CREATE TABLE actions (
    id            BLOB NOT NULL UNIQUE,
    status        TEXT NOT NULL,
    due_ms        INTEGER,
    run           TEXT NOT NULL,
    host          TEXT,
    tenant        TEXT,
    tool          TEXT NOT NULL,
    reviewer_role TEXT,
    sealed        BLOB NOT NULL
) STRICT;

CREATE INDEX actions_due ON actions (due_ms, id) WHERE due_ms IS NOT NULL;
CREATE INDEX actions_for_people ON actions (status, id) WHERE status IN ('waiting_approval', 'approved', 'unknown');

CREATE TABLE entries (
    key    BLOB PRIMARY KEY,
    sealed BLOB NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE events (
    seq  INTEGER PRIMARY KEY,
    line TEXT NOT NULL
) STRICT;

-- One row. `probes` counts the commits that only tested whether the disk takes writes.
CREATE TABLE store (
    key_check BLOB NOT NULL,
    probes    INTEGER NOT NULL DEFAULT 0
) STRICT;
