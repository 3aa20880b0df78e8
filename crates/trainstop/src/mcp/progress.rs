//! One request's progress: first the gate's own while a call waits, then its upstream's. It must always rise.

use serde_json::{Value, json};
use trainstop_mcp::wire;

pub(super) struct Progress {
    token: Option<Value>,
    own: u32,
    /// The upstream's latest, in its own count.
    upstreams: Option<f64>,
}

impl Progress {
    pub fn new(token: Option<Value>) -> Self {
        Self { token, own: 0, upstreams: None }
    }

    pub fn sign_of_life(&mut self) -> Option<Value> {
        let token = self.token.as_ref().filter(|_| self.upstreams.is_none())?;
        let params = json!({ "progressToken": token, "progress": self.own, "message": "Waiting for approval, or for the tool." });
        self.own += 1;
        Some(wire::notification("notifications/progress", params))
    }

    pub fn of_upstream(&mut self, mut params: Value) -> Option<Value> {
        let done =
            params.get("progress")?.as_f64().filter(|done| self.upstreams.is_none_or(|before| before < *done))?;
        self.upstreams = Some(done);
        for key in ["progress", "total"].into_iter().filter(|_| self.own > 0) {
            if let Some(count) = params.get(key).and_then(Value::as_f64) {
                wire::insert(&mut params, key, (count + f64::from(self.own)).into());
            }
        }
        wire::insert(&mut params, "progressToken", self.token.clone()?);
        Some(wire::notification("notifications/progress", params))
    }
}
