//! Notices a database that has stopped answering, long before a request to it times out. It only watches work that the
//! gate does anyway, so asking it costs the database nothing.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// How long a database server may give no answer at all. An idle node asks it something at least once a second.
const MAX_SILENCE: Duration = Duration::from_millis(2500);
/// How long one batch may take. This is longer than a frozen node can keep the write lock from the others.
const MAX_BATCH_TIME: Duration = Duration::from_secs(6);

/// When the database was last heard from, and since when the writer has been waiting for it.
#[derive(Default)]
pub(crate) struct Liveness {
    times: Mutex<LivenessTimes>,
}

#[derive(Default)]
struct LivenessTimes {
    answered_at: Option<Instant>,
    batch_began_at: Option<Instant>,
}

impl Liveness {
    /// Records an answer on any connection. A busy database gives many, so load alone is never taken for silence.
    pub fn note_answer(&self, now: Instant) {
        self.lock().answered_at = Some(now);
    }

    pub fn begin_batch(&self, now: Instant) {
        self.lock().batch_began_at = Some(now);
    }

    pub fn end_batch(&self) {
        self.lock().batch_began_at = None;
    }

    /// Returns whether the database has said nothing for too long.
    pub fn is_silent(&self, now: Instant) -> bool {
        self.lock().answered_at.is_some_and(|at| now.saturating_duration_since(at) > MAX_SILENCE)
    }

    /// Returns whether the writer has been waiting too long for a lock or for the disk.
    pub fn is_batch_stuck(&self, now: Instant) -> bool {
        self.lock().batch_began_at.is_some_and(|at| now.saturating_duration_since(at) > MAX_BATCH_TIME)
    }

    fn lock(&self) -> MutexGuard<'_, LivenessTimes> {
        self.times.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn silence_and_a_stuck_batch_are_noticed_and_end_when_the_database_answers() {
        let (liveness, start) = (Liveness::default(), Instant::now());
        let after = |seconds| start + Duration::from_secs(seconds);
        liveness.note_answer(start);
        liveness.begin_batch(start);
        assert_eq!([2, 3].map(|seconds| liveness.is_silent(after(seconds))), [false, true]);
        assert_eq!([5, 7].map(|seconds| liveness.is_batch_stuck(after(seconds))), [false, true]);
        liveness.note_answer(after(7));
        liveness.end_batch();
        assert!(!liveness.is_silent(after(8)) && !liveness.is_batch_stuck(after(8)));
    }
}
