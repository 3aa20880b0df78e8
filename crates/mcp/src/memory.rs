//! Limits the memory that responses from upstreams use, across the whole process. A response waits until memory can be
//! reserved for it.
//!
//! A response passes through two stages: first it is received, and then it is parsed and stored. Each stage has its own
//! pool of memory, and lets one response at a time exceed that pool (the overdraft). A response waits only for
//! responses in the later stage or for the holder of the overdraft, so the waits cannot deadlock.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};

use tokio::sync::{Mutex as Turn, MutexGuard as TurnGuard};
use trainstop_core::base::json::MAX_PARSED_BYTES;

use crate::shares::{FairPool, PoolShare, ShareOwner};

/// The size of each stage's pool.
const STAGE_BYTES: usize = 64 << 20;
/// Memory for a response is reserved in multiples of this number of bytes.
const STEP_BYTES: usize = 256 << 10;
/// The size up to which a response is received without a reservation. The limit on calls in flight bounds the total
/// size of such responses.
const SMALL_RESPONSE_BYTES: usize = 16 << 10;
/// The number of copies of a response's text that are in memory while it is parsed, sealed and committed.
const COPIES: usize = 4;

static RECEIVING: LazyLock<MemoryStage> = LazyLock::new(MemoryStage::new);
static PARSING: LazyLock<MemoryStage> = LazyLock::new(MemoryStage::new);

/// The memory that is reserved for one response at a time. Clones share the reservation, which is released when the
/// last clone is dropped.
#[derive(Clone, Default)]
pub struct ResponseMemory(Arc<MemoryReservations>);

#[derive(Default)]
struct MemoryReservations {
    owner: ShareOwner,
    received: Mutex<StageReservation>,
    parsed: Mutex<StageReservation>,
    waits: AtomicUsize,
}

/// The memory that one response has reserved in one stage.
#[derive(Default)]
struct StageReservation {
    bytes: usize,
    shares: Vec<PoolShare>,
    overdraft: Option<TurnGuard<'static, ()>>,
}

/// The memory that all responses in one stage share.
struct MemoryStage {
    pool: Arc<FairPool>,
    /// A lock whose holder may exceed the pool. It lets a response through that is larger than its owner's share. It
    /// also lets one response finish when the pool is full of partly received responses.
    overdraft: Turn<()>,
    /// A lock for each tenant, and for each run without a tenant, which must be held while waiting for the overdraft.
    /// Each of them therefore has only one place in that queue, and they take turns.
    places_in_queue: Mutex<HashMap<ShareOwner, Weak<Turn<()>>>>,
}

/// A guard that counts one wait for memory until it is dropped.
struct MemoryWaitGuard<'a>(&'a AtomicUsize);

impl ResponseMemory {
    pub fn new(owner: ShareOwner) -> Self {
        Self(Arc::new(MemoryReservations { owner, ..MemoryReservations::default() }))
    }

    /// Waits until `total_bytes` are reserved for the response that is being received.
    pub async fn reserve_to_receive(&self, total_bytes: usize) {
        if total_bytes <= SMALL_RESPONSE_BYTES.max(lock(&self.0.received).bytes) {
            return;
        }
        let _waiting = MemoryWaitGuard::begin(&self.0.waits);
        let mut reservation = std::mem::take(&mut *lock(&self.0.received));
        RECEIVING.grow(&mut reservation, &self.0.owner, total_bytes).await;
        *lock(&self.0.received) = reservation;
    }

    /// Waits until enough memory is reserved to parse and store a response of `length` bytes, whose parsed values take
    /// `parsed_bytes`. Then releases the memory that was reserved for receiving the response.
    pub async fn reserve_to_parse(&self, length: usize, parsed_bytes: usize) {
        // The parsed values count twice, because a result's data is parsed from the result or copied out of it.
        let bytes = COPIES * length + 2 * parsed_bytes.min(MAX_PARSED_BYTES);
        self.release_parsed();
        if bytes > STEP_BYTES {
            let (_waiting, mut reservation) = (MemoryWaitGuard::begin(&self.0.waits), StageReservation::default());
            PARSING.grow(&mut reservation, &self.0.owner, bytes).await;
            *lock(&self.0.parsed) = reservation;
        }
        self.release_received();
    }

    /// Returns whether the last response was large enough to need a reservation for parsing.
    pub fn holds_large_response(&self) -> bool {
        lock(&self.0.parsed).bytes > 0
    }

    /// Returns whether the response is waiting for memory, in which case the delay is the gate's and not the
    /// upstream's.
    pub fn is_waiting(&self) -> bool {
        self.0.waits.load(Ordering::Relaxed) > 0
    }

    /// Moves the memory that is reserved for a parsed response to `call`, which tracks the memory of the call that the
    /// response answers.
    pub fn transfer_to(&self, call: &Self) {
        let reservation = std::mem::take(&mut *lock(&self.0.parsed));
        *lock(&call.0.parsed) = reservation;
    }

    /// Releases all reserved memory. Call this before waiting for anything other than the store, so that a slow peer
    /// cannot keep the memory from other responses.
    pub fn release(&self) {
        self.release_received();
        self.release_parsed();
    }

    pub(crate) fn release_received(&self) {
        *lock(&self.0.received) = StageReservation::default();
    }

    fn release_parsed(&self) {
        *lock(&self.0.parsed) = StageReservation::default();
    }
}

impl MemoryStage {
    fn new() -> Self {
        Self { pool: FairPool::new(STAGE_BYTES), overdraft: Turn::new(()), places_in_queue: Mutex::default() }
    }

    /// Waits until `reservation` covers `total_bytes`, using the pool or the overdraft, whichever is available first.
    async fn grow(&'static self, reservation: &mut StageReservation, owner: &ShareOwner, total_bytes: usize) {
        let more = total_bytes.saturating_sub(reservation.bytes).next_multiple_of(STEP_BYTES);
        if reservation.overdraft.is_none() {
            tokio::select! {
                biased;
                share = self.pool.take(owner, more) => reservation.shares.push(share),
                overdraft = self.take_overdraft(owner) => reservation.overdraft = Some(overdraft),
            }
        }
        reservation.bytes += more;
    }

    async fn take_overdraft(&'static self, owner: &ShareOwner) -> TurnGuard<'static, ()> {
        let _place = self.place_in_queue(owner).lock_owned().await;
        self.overdraft.lock().await
    }

    fn place_in_queue(&self, owner: &ShareOwner) -> Arc<Turn<()>> {
        let party = if owner.tenant.is_some() { ShareOwner { run: None, ..owner.clone() } } else { owner.clone() };
        let mut places = lock(&self.places_in_queue);
        places.retain(|_, place| place.strong_count() > 0);
        let place = places.get(&party).and_then(Weak::upgrade).unwrap_or_default();
        places.insert(party, Arc::downgrade(&place));
        place
    }
}

impl<'a> MemoryWaitGuard<'a> {
    fn begin(waits: &'a AtomicUsize) -> Self {
        waits.fetch_add(1, Ordering::Relaxed);
        Self(waits)
    }
}

impl Drop for MemoryWaitGuard<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn one_answer_at_a_time_goes_past_the_room_and_tenants_take_turns_at_that() {
        let stage: &MemoryStage = Box::leak(Box::new(MemoryStage::new()));
        let grow = |tenant: &str, bytes| {
            let owner = ShareOwner { tenant: Some(tenant.to_owned()), run: None };
            Box::pin(async move {
                let mut reservation = StageReservation::default();
                stage.grow(&mut reservation, &owner, bytes).await;
                reservation
            })
        };
        let mut current = grow("acme", STAGE_BYTES).now_or_never();
        let mut queue = ["acme", "acme", "beta"].map(|tenant| Some(grow(tenant, STAGE_BYTES)));
        let mut served = Vec::new();
        for _ in 0..4 {
            assert!(current.is_some() && grow("beta", 1 << 20).now_or_never().is_some());
            assert!(queue.iter_mut().flatten().all(|waiting| waiting.now_or_never().is_none()));
            drop(current);
            current = queue.iter_mut().enumerate().find_map(|(number, waiting)| {
                let reservation = waiting.as_mut()?.now_or_never()?;
                *waiting = None;
                served.push(number);
                Some(reservation)
            });
        }
        assert_eq!(served, [0, 2, 1]);
    }
}
