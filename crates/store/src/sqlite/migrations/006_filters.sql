-- The columns and indexes behind the filters. `backend/scan.rs` explains them. Filling the new columns of older rows
-- takes the root key, so the gate does that when it opens the store, and then sets `is_indexed`.
ALTER TABLE actions ADD COLUMN proposed_ms INTEGER;
ALTER TABLE actions ADD COLUMN kind BLOB;
ALTER TABLE actions ADD COLUMN tenant_key BLOB;
ALTER TABLE actions ADD COLUMN user_key BLOB;
ALTER TABLE entries ADD COLUMN user_key BLOB;
ALTER TABLE store ADD COLUMN is_indexed INTEGER NOT NULL DEFAULT 0;

CREATE TABLE kinds (
    agent TEXT NOT NULL,
    tool  TEXT NOT NULL,
    kind  BLOB NOT NULL,
    PRIMARY KEY (agent, tool, kind)
) STRICT, WITHOUT ROWID;

CREATE INDEX actions_by_kind ON actions (kind, id) WHERE kind IS NOT NULL;
CREATE INDEX actions_by_tenant ON actions (tenant_key, kind, id) WHERE tenant_key IS NOT NULL;
CREATE INDEX actions_by_user ON actions (user_key, kind, id) WHERE user_key IS NOT NULL;
CREATE INDEX runs_by_user ON entries (user_key) WHERE user_key IS NOT NULL;

-- `actions_due` also lists the executing actions, so one that has no deadline is due at the end of time.
UPDATE actions SET due_ms = 9223372036854775807 WHERE status = 'executing' AND due_ms IS NULL;
