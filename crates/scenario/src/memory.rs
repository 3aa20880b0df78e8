//! An in-memory replacement for the store, so that `decide` can run without a database.

use std::collections::{BTreeMap, HashMap};

use trainstop_core::base::ids::ActionId;
use trainstop_core::decide::Decision;
use trainstop_core::model::action::Action;
use trainstop_core::state::records::{RawKey, RecordError, Records, StoredEntry};

/// The actions and other records that earlier decisions have written.
#[derive(Clone, Debug, Default)]
pub struct MemoryRecords {
    pub actions: BTreeMap<ActionId, Action>,
    pub entries: HashMap<RawKey, StoredEntry>,
}

impl MemoryRecords {
    /// Applies the writes of a decision. The decision's events are not kept.
    pub fn commit(&mut self, decision: &Decision) {
        self.actions.extend(decision.actions.iter().map(|action| (action.id(), action.clone())));
        for (key, value) in &decision.entries {
            match value {
                Some(value) => self.entries.insert(key.clone(), value.clone()),
                None => self.entries.remove(key),
            };
        }
    }
}

impl Records for MemoryRecords {
    fn action(&self, id: ActionId) -> Result<Option<Action>, RecordError> {
        Ok(self.actions.get(&id).cloned())
    }

    fn entry(&self, key: &RawKey) -> Result<Option<StoredEntry>, RecordError> {
        Ok(self.entries.get(key).cloned())
    }
}
