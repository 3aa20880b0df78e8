//! The changes that the journal holds, which the tables do not have yet.

use std::time::{Duration, Instant};

use super::changes::{JournalCommit, RecordChanges};
use crate::backend::{JournalMark, JournalRow, RowSource, TableRows};
use crate::chain::StoredHead;
use crate::error::StoreError;
use crate::keys::DerivedKeys;

/// The journal up to one of its rows, merged into one set of changes.
#[derive(Clone, Default)]
pub(crate) struct JournalTail {
    /// The last row, or `None` if the journal is empty, as it is in a new store.
    pub mark: Option<JournalMark>,
    pub changes: RecordChanges,
    /// The number of commits since the last fold.
    pub commits: usize,
    /// The total size of those commits.
    pub bytes: usize,
    /// When this process learned of the first of those commits.
    first_seen_at: Option<Instant>,
}

/// What the journal holds that a tail lacks.
pub(crate) struct JournalNews {
    /// Whether the tail is obsolete, because the journal has been folded since. `commits` is then the whole journal.
    pub is_restart: bool,
    commits: Vec<JournalCommit>,
}

impl JournalTail {
    /// Applies the news that was read for this tail's mark.
    pub fn advance(&mut self, news: JournalNews) {
        if news.is_restart {
            *self = Self::default();
        }
        news.commits.into_iter().for_each(|commit| self.push(commit));
    }

    pub fn push(&mut self, JournalCommit { mark, follows, changes }: JournalCommit) {
        self.mark = Some(mark);
        if follows.is_some() {
            self.commits += 1;
            self.bytes += changes.bytes();
            self.first_seen_at.get_or_insert_with(Instant::now);
            self.changes.extend(changes);
        }
    }

    /// Returns the end of the audit chain, given its end in the tables.
    pub fn chain_head(&self, in_tables: StoredHead) -> StoredHead {
        let line = self.changes.events.last().map(|event| event.line.clone()).or(in_tables.line);
        StoredHead { line, ..in_tables }
    }

    /// Returns whether a commit has been waiting for a fold for this long.
    pub fn is_older_than(&self, age: Duration) -> bool {
        self.first_seen_at.is_some_and(|at| at.elapsed() >= age)
    }
}

/// Reads the whole journal, and returns the rows that would put its changes in the tables.
pub(crate) fn unfolded_rows(source: &dyn RowSource, keys: &DerivedKeys) -> Result<TableRows, StoreError> {
    let mut tail = JournalTail::default();
    if let Some(news) = JournalNews::read(None, source.journal_from(None)?, keys)? {
        tail.advance(news);
    }
    tail.changes.to_table_rows(keys)
}

impl JournalNews {
    /// Decrypts the rows that `journal_from(known)` returned. Returns `None` if there is nothing new.
    pub fn read(
        known: Option<JournalMark>,
        rows: Vec<JournalRow>,
        keys: &DerivedKeys,
    ) -> Result<Option<Self>, StoreError> {
        if rows.last().map(|row| row.mark) == known {
            return Ok(None);
        }
        let mut rows = rows.into_iter().peekable();
        let mut previous = rows.next_if(|row| Some(row.mark) == known).map(|row| row.mark);
        let mut news = Self { is_restart: previous.is_none(), commits: Vec::new() };
        for row in rows {
            let commit = JournalCommit::from_row(row, keys)?;
            if commit.follows != previous.replace(commit.mark) {
                let number = commit.mark.number;
                return Err(StoreError::Database(format!("its journal lacks the commit before commit {number}")));
            }
            news.commits.push(commit);
        }
        Ok(Some(news))
    }

    pub fn last_mark(&self) -> Option<JournalMark> {
        self.commits.last().map(|commit| commit.mark)
    }
}
