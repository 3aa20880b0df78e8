-- The columns and indexes behind the filters. `backend/scan.rs` explains them. Filling the new columns of older rows
-- takes the root key, so the gate does that when it opens the store, and then sets `is_indexed`.
ALTER TABLE trainstop_actions ADD proposed_ms bigint, ADD kind bytea, ADD tenant_key bytea, ADD user_key bytea;
ALTER TABLE trainstop_entries ADD user_key bytea;
ALTER TABLE trainstop_store ADD is_indexed boolean NOT NULL DEFAULT false;

CREATE TABLE trainstop_kinds (
    agent text COLLATE "C" NOT NULL,
    tool  text COLLATE "C" NOT NULL,
    kind  bytea NOT NULL,
    PRIMARY KEY (agent, tool, kind)
);

-- Each index is on one joined value, which no other index can sort by. With separate columns, the planner could choose
-- to walk the primary key instead, and would read every row for a value that no action has.
CREATE INDEX trainstop_actions_by_kind ON trainstop_actions ((kind || id)) WHERE kind IS NOT NULL;
CREATE INDEX trainstop_actions_by_tenant ON trainstop_actions ((tenant_key || kind || id)) WHERE tenant_key IS NOT NULL;
CREATE INDEX trainstop_actions_by_user ON trainstop_actions ((user_key || kind || id)) WHERE user_key IS NOT NULL;
CREATE INDEX trainstop_runs_by_user ON trainstop_entries (user_key, key) WHERE user_key IS NOT NULL;

-- `trainstop_actions_due` also lists the executing actions, so one that has no deadline is due at the end of time.
UPDATE trainstop_actions SET due_ms = 9223372036854775807 WHERE status = 'executing' AND due_ms IS NULL;
