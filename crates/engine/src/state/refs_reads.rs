//! Remembers the reads of a repository's refs with which git starts its pushes. The gate then need not make the same
//! read again, or ask a reviewer again, before it fetches that repository into its mirror.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use trainstop_core::calls::proxy::RefsRead;
use trainstop_core::{Digest, RunId};

/// The limits on the reads that are kept. Git may need minutes to build its pack. If a read has been forgotten, the gate
/// makes one of its own.
const MAX_READS: usize = 1024;
const MAX_AGE: Duration = Duration::from_secs(900);

/// The latest reads, oldest first.
#[derive(Default)]
pub(crate) struct RecentRefsReads {
    entries: Mutex<VecDeque<RecentRefsRead>>,
}

struct RecentRefsRead {
    /// The digest of the run and of the repository's URL.
    key: Digest,
    read: RefsRead,
    made_at: Instant,
}

impl RecentRefsReads {
    pub fn add(&self, run: &RunId, repository: &str, read: RefsRead) {
        let (key, mut entries) = (key_of(run, repository), self.lock());
        entries.retain(|entry| entry.key != key);
        if entries.len() == MAX_READS {
            entries.pop_front();
        }
        entries.push_back(RecentRefsRead { key, read, made_at: Instant::now() });
    }

    /// Returns the run's latest read of the repository, and forgets it, so that one read serves one push.
    pub fn take(&self, run: &RunId, repository: &str) -> Option<RefsRead> {
        let (key, mut entries) = (key_of(run, repository), self.lock());
        let index = entries.iter().position(|entry| entry.key == key)?;
        entries.remove(index).filter(|entry| entry.made_at.elapsed() < MAX_AGE).map(|entry| entry.read)
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<RecentRefsRead>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn key_of(run: &RunId, repository: &str) -> Digest {
    Digest::of_parts([run.as_str(), repository])
}
