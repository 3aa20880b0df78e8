-- A run's timeline, and undoing a run, must not scan the whole history.
CREATE INDEX actions_by_run ON actions (run, id);
