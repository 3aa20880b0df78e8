//! Finds the line to a call's client, also where the sweeper is the one that dispatches it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use trainstop_core::ActionId;

use super::Gate;
use crate::line::Line;

/// Of the callers that are waiting.
#[derive(Default)]
pub(super) struct Lines(Mutex<HashMap<ActionId, Arc<Line>>>);

/// Keeps a line in [`Lines`] until it is dropped.
pub(super) struct Attending<'a> {
    pub id: ActionId,
    line: &'a Arc<Line>,
    lines: &'a Lines,
}

impl Gate {
    /// The same gate, for the calls of one MCP request.
    #[doc(hidden)]
    #[must_use]
    pub fn on_line(&self, line: Line) -> Self {
        Self(self.0.clone(), Some(line.into()))
    }

    pub(super) fn attend(&self, id: ActionId) -> Option<Attending<'_>> {
        let (line, lines) = (self.1.as_ref()?, &self.0.lines);
        lines.lock().insert(id, line.clone());
        Some(Attending { id, line, lines })
    }

    pub(super) fn line_for(&self, id: ActionId) -> Option<Arc<Line>> {
        self.1.clone().or_else(|| self.0.lines.lock().get(&id).cloned())
    }
}

impl Lines {
    fn lock(&self) -> MutexGuard<'_, HashMap<ActionId, Arc<Line>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Attending<'_> {
    fn drop(&mut self) {
        let mut lines = self.lines.lock();
        if lines.get(&self.id).is_some_and(|line| Arc::ptr_eq(line, self.line)) {
            lines.remove(&self.id);
        }
    }
}
