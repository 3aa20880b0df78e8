//! Looks after the user's own work while a confined coding agent has processes. Those can overwrite a file at any
//! moment, and what the user writes meanwhile can be taken for theirs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::notify::show_on_desktop;
use crate::state::{GateState, new_seed};

const INTERVAL: Duration = Duration::from_secs(2);
/// After each pass the worker rests at least this many times as long as the pass took.
const REST_FACTOR: u32 = 20;
const SET_ASIDE: &str = "A file that would run outside the sandbox changed while a coding agent had a process running. \
                         It is kept. The conversation will tell you where it is, and so does the gate's log.";

/// Takes interim snapshots, and tells the user of files that were set aside, forever.
pub(super) async fn watch_busy_sandboxes(state: Arc<GateState>) {
    loop {
        let (started, conversations) = (Instant::now(), state.conversations.all());
        for conversation in &conversations {
            if let Err(why) = conversation.keep_interim_snapshot(new_seed().id).await {
                tracing::debug!("no snapshot was taken during a command, because {why}");
            }
        }
        let rest = INTERVAL.max(started.elapsed() * REST_FACTOR);
        let told = conversations.into_iter().filter(|conversation| conversation.collect_user_notices()).count();
        if told > 0 {
            show_on_desktop(&state.policy(), "trainstop set a file aside", SET_ASIDE).await;
        }
        tokio::time::sleep(rest).await;
    }
}
