//! A cache of the tables' recently used records in decrypted form.

use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;
use trainstop_core::state::records::{RawKey, StoredEntry};
use trainstop_core::{Action, ActionId};

use super::changes::entry_bytes;
use crate::backend::rows::ACTION_OVERHEAD_BYTES;

/// The size at which a generation of the cache is full. Actions and entries each have two generations.
const MAX_GENERATION_BYTES: usize = 1 << 20;
/// The size above which a record is not cached.
const MAX_RECORD_BYTES: usize = 64 << 10;

/// The cached records. A value of `None` says that the tables have no such record.
#[derive(Default)]
pub(super) struct TableCache {
    pub actions: TwoGenerationMap<ActionId, Option<Arc<Action>>>,
    pub entries: TwoGenerationMap<RawKey, Option<StoredEntry>>,
}

/// A map that approximates a least-recently-used cache. A value moves to the `young` generation when it is used. When
/// `young` is full, `old` is discarded and `young` takes its place.
pub(super) struct TwoGenerationMap<K, V> {
    young: HashMap<K, (V, usize)>,
    old: HashMap<K, (V, usize)>,
    bytes: usize,
}

impl TableCache {
    pub fn put_action(&mut self, id: ActionId, action: Option<Arc<Action>>) {
        let bytes = action.as_ref().map_or(128, |action| action.payload_bytes() + 2 * ACTION_OVERHEAD_BYTES);
        self.actions.put(id, action, bytes);
    }

    pub fn put_entry(&mut self, key: RawKey, value: Option<StoredEntry>) {
        // An entry may be kept in parsed form too.
        let bytes = 2 * entry_bytes(&key, value.as_ref());
        self.entries.put(key, value, bytes);
    }
}

impl<K: Eq + Hash, V: Clone> TwoGenerationMap<K, V> {
    pub fn get(&mut self, key: &K) -> Option<V> {
        if let Some((value, _)) = self.young.get(key) {
            return Some(value.clone());
        }
        let (key, (value, bytes)) = self.old.remove_entry(key)?;
        self.put(key, value.clone(), bytes);
        Some(value)
    }

    fn put(&mut self, key: K, value: V, bytes: usize) {
        self.old.remove(&key);
        self.bytes -= self.young.remove(&key).map_or(0, |(_, bytes)| bytes);
        if bytes > MAX_RECORD_BYTES {
            return;
        }
        if self.bytes > MAX_GENERATION_BYTES {
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
            self.bytes = 0;
        }
        self.bytes += bytes;
        self.young.insert(key, (value, bytes));
    }
}

impl<K, V> Default for TwoGenerationMap<K, V> {
    fn default() -> Self {
        Self { young: HashMap::default(), old: HashMap::default(), bytes: 0 }
    }
}
