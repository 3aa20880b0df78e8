//! Fetches the rows that a batch's commands declare in one query, for a database where each load is a network round trip.

use std::collections::HashMap;

use trainstop_core::{ActionId, Command};

use crate::backend::events::EventRow;
use crate::backend::{JournalMark, JournalRow, Ledger, RowKey, RowSource};
use crate::error::StoreError;
use crate::journal::memory::RecordMemory;
use crate::keys::DerivedKeys;

/// A source of rows that answers from prefetched rows where it can, and otherwise from the ledger.
pub(crate) struct PrefetchedRows<'a> {
    ledger: &'a dyn Ledger,
    /// A value of `None` says that there is no such row.
    rows: HashMap<RowKey, Option<Vec<u8>>>,
}

impl<'a> PrefetchedRows<'a> {
    pub fn new(ledger: &'a dyn Ledger) -> Self {
        Self { ledger, rows: HashMap::new() }
    }

    /// Fetches the records that the commands declare and that are not in memory.
    pub fn prefetch<'c>(
        &mut self,
        commands: impl Iterator<Item = &'c Command>,
        memory: &RecordMemory,
        keys: &DerivedKeys,
    ) -> Result<(), StoreError> {
        for command in commands {
            let action = command.declared_action().filter(|id| !memory.has_action(*id)).map(RowKey::Action);
            let entries = command.declared_entries().into_iter().filter(|key| !memory.has_entry(key));
            let wanted = action.into_iter().chain(entries.map(|key| RowKey::Entry(keys.entry_row_key(&key))));
            self.rows.extend(wanted.map(|key| (key, None)));
        }
        if self.rows.is_empty() {
            return Ok(());
        }
        for (key, sealed) in self.ledger.load_many(&Vec::from_iter(self.rows.keys().cloned()))? {
            // A row that is too large to prefetch is loaded when its command is decided.
            if sealed.is_empty() {
                self.rows.remove(&key);
            } else {
                self.rows.insert(key, Some(sealed));
            }
        }
        Ok(())
    }
}

impl RowSource for PrefetchedRows<'_> {
    fn action(&self, id: ActionId) -> Result<Option<Vec<u8>>, StoreError> {
        self.rows.get(&RowKey::Action(id)).cloned().map_or_else(|| self.ledger.action(id), Ok)
    }

    fn entry(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.rows.get(&RowKey::Entry(key.to_vec())).cloned().map_or_else(|| self.ledger.entry(key), Ok)
    }

    fn journal_from(&self, known: Option<JournalMark>) -> Result<Vec<JournalRow>, StoreError> {
        self.ledger.journal_from(known)
    }

    fn event_rows(&self, seq: u64, count: u32) -> Result<Vec<EventRow>, StoreError> {
        self.ledger.event_rows(seq, count)
    }
}
