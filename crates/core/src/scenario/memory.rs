//! Records in memory, for rules that are played with no store.

use std::collections::{BTreeMap, HashMap};

use crate::action::Action;
use crate::decide::Decision;
use crate::ids::ActionId;
use crate::json::Json;
use crate::records::{RawKey, Records, Unreadable};

#[derive(Clone, Debug, Default)]
pub struct Memory {
    pub actions: BTreeMap<ActionId, Action>,
    pub entries: HashMap<RawKey, Json>,
}

impl Memory {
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

impl Records for Memory {
    fn action(&self, id: ActionId) -> Result<Option<Action>, Unreadable> {
        Ok(self.actions.get(&id).cloned())
    }

    fn entry(&self, key: &RawKey) -> Result<Option<Json>, Unreadable> {
        Ok(self.entries.get(key).cloned())
    }
}
