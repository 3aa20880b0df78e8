//! Sends each channel's notices from its queue. No request waits for a notice, so a slow or dead channel delays no
//! action.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use trainstop_core::model::notice::NoticeQueue;
use trainstop_core::state::record_key;
use trainstop_core::{Command, Problem};
use trainstop_store::now;

use crate::error::unavailable;
use crate::notify::{DeliveryFailure, NoticeContent};
use crate::state::GateState;

/// The number of notices that are removed from a queue in one commit. After a crash, at most this many are sent again.
const BATCH_SIZE: usize = 32;
/// The number of notices that a channel may refuse in a row before the gate assumes that the channel itself is failing,
/// and pauses.
const MAX_REFUSED: u64 = 100;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(300);

/// The task that is sending each channel's notices, by the channel's id.
pub(super) type NoticeTasks = HashMap<String, AbortOnDropHandle<Result<(), Problem>>>;

/// Sends the notices that decisions have queued in the store.
#[derive(Clone)]
pub(super) struct Outbox {
    state: Arc<GateState>,
}

impl Outbox {
    pub(crate) fn new(state: &Arc<GateState>) -> Self {
        Self { state: state.clone() }
    }

    /// Starts a sending task for each channel that has notices and no such task yet. Only the leading node sends
    /// notices.
    pub fn send_notices(&self, tasks: &mut NoticeTasks) -> Result<(), Problem> {
        let leads = self.state.store.is_leader();
        tasks.retain(|_, task| leads && !task.is_finished());
        // A notice contains a link, which cannot be built until the gate knows its own address.
        for channel in self.state.policy().channels().iter().filter(|_| leads && self.state.address.get().is_some()) {
            if !tasks.contains_key(&channel.id) && !self.queue(&channel.id)?.is_empty() {
                tasks.insert(
                    channel.id.clone(),
                    AbortOnDropHandle::new(tokio::spawn(self.clone().drain(channel.id.clone()))),
                );
            }
        }
        Ok(())
    }

    /// Sends a channel's notices until its queue is empty. After a failure it retries with exponential backoff, and
    /// never sooner than the receiver has asked.
    async fn drain(self, channel: String) -> Result<(), Problem> {
        let (mut pause, mut refused) = (FIRST_PAUSE, 0);
        loop {
            let (queue, active) = (self.queue(&channel)?, self.state.active_policy());
            let Some(sender) = active.senders.get(&channel).filter(|_| !queue.is_empty()) else { return Ok(()) };
            let (mut until, mut failure) = (queue.start, None);
            for number in queue.clone().take(BATCH_SIZE) {
                if let Some(notice) =
                    self.state.store.get(&record_key::notice(&channel, number)).map_err(unavailable)?
                {
                    let action = self.state.stored_action(notice.action)?;
                    if notice.is_still_relevant(action.status, now()) {
                        failure = sender
                            .send(&NoticeContent::new(&notice, &action, &self.state.base_url(), now()))
                            .await
                            .err();
                    }
                }
                if failure.is_some() {
                    break;
                }
                until = number + 1;
            }
            self.state
                .submit(Command::AdvanceNotices { channel: channel.clone(), until, next_has_failed: failure.is_some() })
                .await?;
            pause = if until > queue.start { FIRST_PAUSE } else { pause };
            if let Some(DeliveryFailure { why, is_notice_rejected: is_about_the_notice, retry_after }) = failure {
                tracing::warn!("a notice to {} did not get through, and is tried again: {why:.300?}", sender.name);
                // A refused notice has moved to the back of the queue. The pause starts only after every other notice
                // has been tried.
                let left = self.queue(&channel)?;
                refused += 1;
                if is_about_the_notice && refused < (left.end - left.start).min(MAX_REFUSED) {
                    continue;
                }
                refused = 0;
                let end = Instant::now() + pause;
                // A reload ends the gate's own pause early, but not the one that the receiver asked for.
                tokio::time::sleep(retry_after).await;
                while Instant::now() < end {
                    tokio::time::sleep(FIRST_PAUSE).await;
                    let is_reloaded = !Arc::ptr_eq(&active, &self.state.active_policy());
                    if is_reloaded || is_about_the_notice && self.queue(&channel)? != left {
                        break;
                    }
                }
                pause = (pause * 2).min(MAX_PAUSE);
            }
        }
    }

    fn queue(&self, channel: &str) -> Result<NoticeQueue, Problem> {
        Ok(self.state.store.get(&record_key::notice_queue(channel)).map_err(unavailable)?.unwrap_or_default())
    }
}
