//! Keeps the channels of the MCP clients that are waiting for an action. The sweeper may be the task that dispatches
//! the action, and it finds the client here.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use trainstop_core::ActionId;

use crate::executor::Requester;

/// The channel of each waiting client, by the action that it waits for.
#[derive(Default)]
pub(crate) struct WaitingClients {
    by_action: Mutex<HashMap<ActionId, Arc<Requester>>>,
}

/// A guard that keeps one client in [`WaitingClients`] until the guard is dropped.
pub(crate) struct WaitingClient<'a> {
    pub action: ActionId,
    channel: &'a Arc<Requester>,
    all: &'a WaitingClients,
}

impl WaitingClients {
    /// Registers `channel` as the action's client, in place of any earlier client.
    pub fn register<'a>(&'a self, action: ActionId, channel: &'a Arc<Requester>) -> WaitingClient<'a> {
        self.lock().insert(action, channel.clone());
        WaitingClient { action, channel, all: self }
    }

    pub fn get(&self, action: ActionId) -> Option<Arc<Requester>> {
        self.lock().get(&action).cloned()
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<ActionId, Arc<Requester>>> {
        self.by_action.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for WaitingClient<'_> {
    fn drop(&mut self) {
        let mut by_action = self.all.lock();
        if by_action.get(&self.action).is_some_and(|channel| Arc::ptr_eq(channel, self.channel)) {
            by_action.remove(&self.action);
        }
    }
}
