//! A read waits for no commit: it runs at once, and joins the record with the next batch.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use trainstop_core::checked::ReadPass;
use trainstop_core::records::{self, RawKey};
use trainstop_core::{Answer, Checked, Command, Problem};
use trainstop_store::now;

use super::Gate;
use super::reload::InForce;
use crate::error::unavailable;

/// The `action_id`s of reads that are not in the store yet.
#[derive(Clone, Default)]
pub(super) struct Unrecorded(Arc<Mutex<HashSet<RawKey>>>);

/// Keeps an `action_id` in [`Unrecorded`] until it is dropped.
struct Claim(Unrecorded, RawKey);

pub(super) struct FreshRead {
    pass: ReadPass,
    claim: Option<Claim>,
}

impl Gate {
    /// `None` if the call needs the writer: it is no plain read, or its `action_id` has been used before.
    pub(super) fn as_fresh_read(&self, checked: &Checked) -> Result<Option<FreshRead>, Problem> {
        let store = &self.0.store;
        let Some(pass) = store.look_up(|records| checked.as_read(records)).map_err(unavailable)? else {
            return Ok(None);
        };
        let Some(action_id) = &pass.call().action_id else { return Ok(Some(FreshRead { pass, claim: None })) };
        let key = records::by_action_id(&pass.call().run.id, action_id);
        let Some(claim) = self.0.unrecorded_reads.claim(key.raw.clone()) else { return Ok(None) };
        Ok(store.get(&key).map_err(unavailable)?.is_none().then_some(FreshRead { pass, claim: Some(claim) }))
    }

    pub(super) async fn read(
        &self,
        in_force: Arc<InForce>,
        FreshRead { pass, claim }: FreshRead,
    ) -> Result<Answer, Problem> {
        let share = in_force.executor.reserve(pass.tool())?;
        let (gate, slot) = (self.clone(), self.0.store.call_slot().map_err(unavailable)?);
        self.see_through(async move {
            let started_at = now();
            let outcome = in_force.executor.read(&pass).await;
            let read = pass.finish(outcome, started_at, now());
            let answer = Answer::from(read.action().clone());
            let recorded = gate.record(&slot, Command::RecordRead(read));
            gate.0.tasks.spawn(async move { drop((recorded.await, claim, share)) });
            Ok(answer)
        })
        .await
    }
}

impl Unrecorded {
    fn claim(&self, key: RawKey) -> Option<Claim> {
        let is_new = self.lock().insert(key.clone());
        is_new.then(|| Claim(self.clone(), key))
    }

    fn lock(&self) -> MutexGuard<'_, HashSet<RawKey>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.lock().remove(&self.1);
    }
}
