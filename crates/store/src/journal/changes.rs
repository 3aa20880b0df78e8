//! The changes of one or more commits, and their forms in the journal and in the tables.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use trainstop_core::state::records::{RawKey, RecordError, StoredEntry};
use trainstop_core::{Action, ActionId, Records};

use crate::backend::events::{event_rows_of, pack_lines, unpack_lines};
use crate::backend::rows::{ACTION_OVERHEAD_BYTES, seal_action, seal_entry, seal_record, unseal_record};
use crate::backend::{JournalMark, JournalRow, TableRows};
use crate::chain::ChainedEvent;
use crate::compression::Dictionary;
use crate::error::StoreError;
use crate::keys::DerivedKeys;

/// The latest version of each record that was changed, and the events that were added.
#[derive(Clone, Default)]
pub(crate) struct RecordChanges {
    pub actions: BTreeMap<ActionId, Arc<Action>>,
    /// A value of `None` means that the entry was deleted.
    pub entries: HashMap<RawKey, Option<StoredEntry>>,
    pub events: Vec<Arc<ChainedEvent>>,
}

/// One row of the journal, decrypted.
pub(crate) struct JournalCommit {
    pub mark: JournalMark,
    /// The row before this one. It is `None` in the row that a fold leaves, which holds no changes.
    pub follows: Option<JournalMark>,
    pub changes: RecordChanges,
}

/// What a row of the journal holds in its seal. It is part of the store's format.
#[derive(Serialize, Deserialize)]
struct SealedChanges<K> {
    follows: Option<JournalMark>,
    actions: Vec<Arc<Action>>,
    entries: Vec<(K, Option<StoredEntry>)>,
}

/// The records in `stored`, with `changes` on top.
pub(crate) struct ChangedRecords<'a, R> {
    pub changes: &'a RecordChanges,
    pub stored: R,
}

impl RecordChanges {
    pub fn is_empty(&self) -> bool {
        self.actions.is_empty() && self.entries.is_empty() && self.events.is_empty()
    }

    /// Returns about how long the changes are as JSON.
    pub fn bytes(&self) -> usize {
        let actions = self.actions.values().map(|action| action.payload_bytes() + ACTION_OVERHEAD_BYTES);
        let entries = self.entries.iter().map(|(key, value)| entry_bytes(key, value.as_ref()));
        actions.chain(entries).chain(self.events.iter().map(|event| event.line.len())).sum()
    }

    /// Adds changes that were made after these.
    pub fn extend(&mut self, later: Self) {
        self.actions.extend(later.actions);
        self.entries.extend(later.entries);
        self.events.extend(later.events);
    }

    /// Returns the rows that put these changes in the tables.
    pub fn to_table_rows(&self, keys: &DerivedKeys) -> Result<TableRows, StoreError> {
        let actions = self.actions.values().map(|action| seal_action(keys, action.clone()));
        let entries = self.entries.iter().map(|(key, value)| seal_entry(keys, key, value.as_ref()));
        let mut entries = entries.collect::<Result<Vec<_>, _>>()?;
        // In the order of their keys, the entries of one run go to the same page one after another.
        entries.sort_unstable_by(|one, other| one.key.cmp(&other.key));
        Ok(TableRows { actions: actions.collect::<Result<_, _>>()?, entries, events: event_rows_of(&self.events) })
    }
}

impl JournalCommit {
    /// Returns the row to store. `last_seq` is the number of the last event in the chain after this commit.
    pub fn to_row(&self, keys: &DerivedKeys, last_seq: u64) -> Result<JournalRow, StoreError> {
        let Self { mark, follows, changes } = self;
        let content = SealedChanges {
            follows: *follows,
            actions: changes.actions.values().cloned().collect(),
            entries: changes.entries.iter().map(|(key, value)| (key, value.clone())).collect(),
        };
        let events = pack_lines(&changes.events);
        let name = row_name(*mark, last_seq, &events);
        let sealed = seal_record(keys, &name, &content, Dictionary::Changes, changes.bytes())?;
        Ok(JournalRow { mark: *mark, last_seq, events, sealed })
    }

    pub fn from_row(row: JournalRow, keys: &DerivedKeys) -> Result<Self, StoreError> {
        let JournalRow { mark, last_seq, events, sealed } = row;
        let SealedChanges::<RawKey> { follows, actions, entries } =
            unseal_record(keys, &row_name(mark, last_seq, &events), sealed).map_err(|RecordError(why)| {
                StoreError::Database(format!("commit {} of its journal is damaged: {why}", mark.number))
            })?;
        let events = unpack_lines(last_seq, &events)?.into_iter();
        let changes = RecordChanges {
            actions: actions.into_iter().map(|action| (action.id(), action)).collect(),
            entries: entries.into_iter().collect(),
            events: events.map(|(seq, line)| ChainedEvent::from_line(seq, line).into()).collect(),
        };
        Ok(Self { mark, follows, changes })
    }
}

impl<R: Records> Records for ChangedRecords<'_, R> {
    fn action(&self, id: ActionId) -> Result<Option<Action>, RecordError> {
        self.changes.actions.get(&id).map_or_else(|| self.stored.action(id), |action| Ok(Some(Action::clone(action))))
    }

    fn entry(&self, key: &RawKey) -> Result<Option<StoredEntry>, RecordError> {
        self.changes.entries.get(key).map_or_else(|| self.stored.entry(key), |value| Ok(value.clone()))
    }
}

/// Returns about how long an entry is as JSON, with its key.
pub(super) fn entry_bytes(key: &RawKey, value: Option<&StoredEntry>) -> usize {
    64 + key.name.len() + value.map_or(0, |value| value.as_str().len())
}

/// Returns the bytes that bind a seal to the other columns of its row. No key of an action or an entry looks like them.
fn row_name(JournalMark { number, stamp }: JournalMark, last_seq: u64, events: &[u8]) -> Vec<u8> {
    [&b"\x01journal"[..], &number.to_be_bytes(), &stamp.to_be_bytes(), &last_seq.to_be_bytes(), events].concat()
}
