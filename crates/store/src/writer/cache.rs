//! A cache of recently used records in decrypted form, so that the next command need not load and decrypt them again.
//!
//! The cache holds only committed data. The writer updates it before releasing any reply. The writer empties it when a
//! commit fails, and when the store's count of commits shows that another process has written.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Mutex, MutexGuard, PoisonError};

use trainstop_core::state::records::{RawKey, RecordError};
use trainstop_core::{Action, ActionId, Json, Records};

use crate::backend::ActionRow;

/// The size at which a generation of the cache is full. Actions and entries each have two generations.
const MAX_GENERATION_BYTES: usize = 1 << 20;
/// The size above which a record is not cached.
const MAX_RECORD_BYTES: usize = 64 << 10;

/// The cache of decrypted records, which the writer and the readers of one process share.
#[derive(Default)]
pub(crate) struct RecordCache(Mutex<CachedRecords>);

#[derive(Default)]
struct CachedRecords {
    /// The store's count of commits at which the cached records are current, or `None` if the count is unknown.
    commits: Option<u64>,
    /// A counter that rises whenever the cache is updated or emptied. A reader that sees it change during a load does
    /// not cache the loaded value, which may be outdated.
    version: u64,
    actions: TwoGenerationMap<ActionId, Action>,
    entries: TwoGenerationMap<RawKey, Option<Json>>,
}

/// A map that approximates a least-recently-used cache. A value moves to the `young` generation when it is used. When
/// `young` is full, `old` is discarded and `young` takes its place.
struct TwoGenerationMap<K, V> {
    young: HashMap<K, (V, usize)>,
    old: HashMap<K, (V, usize)>,
    bytes: usize,
}

/// A view of the records that looks in the [`RecordCache`] first, and then in `stored`.
pub(crate) struct CachedView<'a, R> {
    pub cache: &'a RecordCache,
    pub stored: R,
    /// Whether entries that are loaded from `stored` are added to the cache.
    pub fills_cache: bool,
}

impl RecordCache {
    /// Empties the cache, unless `commits` equals the count of commits at which the cache is current. Pass `None` if
    /// the store's count is unknown, which always empties the cache.
    pub fn clear_unless_current(&self, commits: Option<u64>) {
        let mut cached = self.lock();
        if commits.is_none() || cached.commits != commits {
            *cached = CachedRecords { commits, version: cached.version + 1, ..CachedRecords::default() };
        }
    }

    /// Adds the records that this process has just committed.
    pub fn apply_commit(&self, actions: Vec<ActionRow>, entries: HashMap<RawKey, Option<Json>>) {
        let mut cached = self.lock();
        cached.commits = cached.commits.map(|commits| commits + 1);
        cached.version += 1;
        for ActionRow { action, sealed, .. } in actions {
            cached.actions.put(action.id(), action, 2 * sealed.len());
        }
        for (key, value) in entries {
            cached.put_entry(key, value);
        }
    }

    fn lock(&self) -> MutexGuard<'_, CachedRecords> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl CachedRecords {
    fn put_entry(&mut self, key: RawKey, value: Option<Json>) {
        let bytes = 200 + key.name.len() + value.as_ref().map_or(0, |value| value.as_str().len());
        self.entries.put(key, value, bytes);
    }
}

impl<R: Records> Records for CachedView<'_, R> {
    fn action(&self, id: ActionId) -> Result<Option<Action>, RecordError> {
        let cached = self.cache.lock().actions.get(&id);
        cached.map_or_else(|| self.stored.action(id), |action| Ok(Some(action)))
    }

    fn entry(&self, key: &RawKey) -> Result<Option<Json>, RecordError> {
        let mut cached = self.cache.lock();
        if let Some(value) = cached.entries.get(key) {
            return Ok(value);
        }
        let version = cached.version;
        drop(cached);
        let value = self.stored.entry(key)?;
        if let Some(mut cached) = self.fills_cache.then(|| self.cache.lock()).filter(|cached| cached.version == version)
        {
            cached.put_entry(key.clone(), value.clone());
        }
        Ok(value)
    }
}

impl<K: Eq + Hash, V: Clone> TwoGenerationMap<K, V> {
    fn get(&mut self, key: &K) -> Option<V> {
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
        Self { young: HashMap::new(), old: HashMap::new(), bytes: 0 }
    }
}
