-- The same tables as in SQLite.

CREATE TABLE trainstop_actions (
    id            bytea PRIMARY KEY,
    status        text NOT NULL,
    due_ms        bigint,
    run           text COLLATE "C" NOT NULL,
    host          text,
    tenant        text,
    tool          text NOT NULL,
    reviewer_role text,
    sealed        bytea NOT NULL
);

CREATE INDEX trainstop_actions_due ON trainstop_actions (due_ms, id) WHERE due_ms IS NOT NULL;
CREATE INDEX trainstop_actions_for_people ON trainstop_actions (status, id) WHERE status IN ('waiting_approval', 'approved', 'unknown');
CREATE INDEX trainstop_actions_by_run ON trainstop_actions (run, id);

CREATE TABLE trainstop_entries (
    key    bytea PRIMARY KEY,
    sealed bytea NOT NULL
) WITH (fillfactor = 80);

-- What is sealed does not compress.
ALTER TABLE trainstop_actions ALTER sealed SET STORAGE EXTERNAL;
ALTER TABLE trainstop_entries ALTER sealed SET STORAGE EXTERNAL;

CREATE TABLE trainstop_events (
    seq  bigint PRIMARY KEY,
    line text NOT NULL
);

-- One row, whose lock is the ledger's. `format` counts the files of this folder that have been applied.
CREATE TABLE trainstop_store (
    format     integer NOT NULL,
    commits    bigint NOT NULL DEFAULT 0,
    key_check  bytea,
    lookup_key bytea,
    head_seal  bytea
);

INSERT INTO trainstop_store (format) VALUES (0);
