//! Tells a program, and the person who watches the sandbox, why a request went no further.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use axum::http::header::USER_AGENT;
use axum::http::{HeaderValue, StatusCode};
use serde_json::json;
use url::Url;

use crate::http1::{ProgramResponse, RequestHead};
use crate::network::host_and_port;

const MAX_LOGGED_CHARS: usize = 600;
const MAX_REMEMBERED_MESSAGES: usize = 64;

/// A refusal or a failure that the proxy itself puts into words.
pub(super) struct ProxyRefusal {
    pub status: StatusCode,
    pub message: String,
}

impl ProxyRefusal {
    /// Logs that a connection to `origin` is refused, and returns the refusal.
    pub fn logged(status: StatusCode, origin: &Url, why: &str) -> Self {
        let (site, why) = (host_and_port(origin), why.trim_end_matches('.'));
        tracing::warn!("the sandbox refused a connection to {site}: {}", printable(why));
        Self { status, message: format!("trainstop's sandbox refused {site}: {why}.") }
    }

    pub fn unreachable(cause: impl std::fmt::Display) -> Self {
        let message = format!("trainstop's sandbox could not reach that host: {cause}.");
        Self { status: StatusCode::BAD_GATEWAY, message }
    }

    pub fn as_text(&self) -> ProgramResponse {
        let text = format!("{}\n", printable(&self.message));
        ProgramResponse::whole(self.status, "text/plain; charset=utf-8", text).with_reason(&self.message)
    }

    /// Returns the refusal in the form that the sender of `request` will print. Git prints only plain text, npm prints
    /// the `error` in JSON, and other clients of an API look for `message`.
    pub fn as_answer_to(&self, request: &RequestHead) -> ProgramResponse {
        let json = match request.headers.get(USER_AGENT).map(HeaderValue::as_bytes).unwrap_or_default() {
            agent if agent.starts_with(b"git/") => return self.as_text(),
            agent if agent.starts_with(b"npm/") => json!({ "message": self.message, "error": self.message }),
            _ => json!({ "message": self.message }),
        };
        let json = format!("{json}\n");
        ProgramResponse::whole(self.status, "application/json", json).with_reason(&self.message)
    }
}

/// Logs the gate's refusals. A program that repeats a held request gets the same words about the same action each time,
/// and those are logged once.
#[derive(Default)]
pub(crate) struct RefusalLog {
    recent: Mutex<VecDeque<String>>,
    /// The latest refusal for each host and port, newest first.
    stopped: Mutex<VecDeque<StoppedRequest>>,
}

#[derive(Clone)]
pub(crate) struct StoppedRequest {
    /// The host and the port.
    pub site: String,
    pub why: String,
    time: Instant,
}

impl RefusalLog {
    /// Returns the latest refusal for each host and port that has had one since `start`, newest first.
    pub fn stopped_since(&self, start: Instant) -> Vec<StoppedRequest> {
        let stopped = self.stopped.lock().unwrap_or_else(PoisonError::into_inner);
        stopped.iter().take_while(|request| request.time >= start).cloned().collect()
    }

    /// Keeps a refusal for [`Self::stopped_since`], without logging it.
    pub(super) fn remember(&self, origin: &Url, why: &str) {
        let (site, why) = (host_and_port(origin), why.chars().take(MAX_LOGGED_CHARS).collect());
        let mut stopped = self.stopped.lock().unwrap_or_else(PoisonError::into_inner);
        stopped.retain(|request| request.site != site);
        stopped.truncate(MAX_REMEMBERED_MESSAGES - 1);
        stopped.push_front(StoppedRequest { site, why, time: Instant::now() });
    }

    pub(super) fn log(&self, origin: &Url, message: &str) {
        self.remember(origin, message);
        let message = printable(message);
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        if recent.contains(&message) {
            return;
        }
        tracing::warn!("the gate stopped a request to {}: {message}", host_and_port(origin));
        let names_an_action = message.contains("act_");
        if names_an_action {
            recent.truncate(MAX_REMEMBERED_MESSAGES - 1);
            recent.push_front(message);
        }
    }
}

/// Shortens `text` to one line of a log, and escapes every character that a terminal could act on or would not show.
pub(super) fn printable(text: &str) -> String {
    let mut line = String::new();
    for character in text.chars().take(MAX_LOGGED_CHARS) {
        if character.is_ascii_graphic() {
            line.push(character);
        } else {
            line.extend(character.escape_debug());
        }
    }
    line
}

#[cfg(test)]
mod tests {
    #[test]
    fn logged_text_cannot_move_the_cursor_or_start_a_line() {
        assert_eq!(super::printable("it's é\u{1b}[2J\r\n\u{202e}\u{9b}"), r"it's é\u{1b}[2J\r\n\u{202e}\u{9b}");
    }
}
