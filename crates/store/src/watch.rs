//! Wakes those who wait for an action to change.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::watch;
use trainstop_core::ActionId;

/// Another node's notice of its commit may never come.
const LOOK_EVERY: std::time::Duration = std::time::Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Watchers(Mutex<HashMap<ActionId, watch::Sender<()>>>);

/// Take one before reading the action, and no commit can fall between the read and the wait.
pub struct Watch {
    id: ActionId,
    changes: watch::Receiver<()>,
    watchers: Arc<Watchers>,
    is_shared: bool,
}

impl Watchers {
    pub fn watch(self: &Arc<Self>, id: ActionId, is_shared: bool) -> Watch {
        Watch { id, changes: self.lock().entry(id).or_default().subscribe(), watchers: self.clone(), is_shared }
    }

    pub fn wake(&self, changed: impl Iterator<Item = ActionId>) {
        let watched = self.lock();
        changed.filter_map(|id| watched.get(&id)).for_each(|sender| sender.send_replace(()));
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<ActionId, watch::Sender<()>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Watch {
    /// It may also end with no change.
    pub async fn changed(&mut self) {
        // The sender lives as long as any watch of it does.
        let changed = self.changes.changed();
        if self.is_shared { drop(tokio::time::timeout(LOOK_EVERY, changed).await) } else { drop(changed.await) }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut watched = self.watchers.lock();
        // Let go under the lock, so that of two that end together one is sure to see itself as the last.
        self.changes = watch::channel(()).1;
        if watched.get(&self.id).is_some_and(|sender| sender.receiver_count() == 0) {
            watched.remove(&self.id);
        }
    }
}
