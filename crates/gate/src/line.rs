//! A line back to the MCP client that a call is made for. It carries what the upstream says and asks while the call runs.
//!
//! Nothing that comes over it is an approval, or a user's word.

use std::sync::{Arc, OnceLock};

use serde_json::{Map, Value};
use tokio::sync::{mpsc, oneshot};

/// Notices past this many are dropped, so that a slow client holds up no tool.
const MAX_UNHEARD: usize = 64;

#[derive(Clone)]
pub struct Line {
    /// What the client has declared that it can answer.
    pub capabilities: Value,
    pub wants_progress: bool,
    pub log_level: Option<&'static str>,
    pub said: mpsc::Sender<Said>,
    /// The JSON-RPC error that the call ended in, if the client may see it.
    pub fault: Arc<OnceLock<Value>>,
}

pub enum Said {
    /// The call waits for a person, or for a duplicate that is in flight.
    Waiting,
    /// A notification's method and parameters.
    Notice(&'static str, Value),
    Questions(Questions),
}

/// Dropping it says that there will be no answer.
pub struct Questions {
    /// By key, each with its `method` and `params`.
    pub open: Map<String, Value>,
    answers: Map<String, Value>,
    asker: oneshot::Sender<Map<String, Value>>,
}

impl Line {
    pub fn new(capabilities: Value) -> (Self, mpsc::Receiver<Said>) {
        let (said, heard) = mpsc::channel(MAX_UNHEARD);
        (Self { capabilities, wants_progress: false, log_level: None, said, fault: Arc::default() }, heard)
    }

    pub fn say(&self, said: Said) {
        drop(self.said.try_send(said));
    }

    pub async fn ask(&self, open: Map<String, Value>) -> Option<Map<String, Value>> {
        let (asker, answers) = oneshot::channel();
        self.said.send(Said::Questions(Questions { open, answers: Map::new(), asker })).await.ok()?;
        answers.await.ok()
    }
}

impl Questions {
    /// Takes those of `given` that it asked for. Gives itself back unless that was all of them.
    pub fn answer(mut self, given: &mut Map<String, Value>) -> Option<Self> {
        self.open.retain(|key, _| given.remove_entry(key).map(|answer| self.answers.extend([answer])).is_none());
        if !self.open.is_empty() {
            return Some(self);
        }
        drop(self.asker.send(self.answers));
        None
    }

    /// Whether the call has ended without the answers.
    pub fn has_lapsed(&self) -> bool {
        self.asker.is_closed()
    }
}
