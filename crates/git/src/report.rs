//! Writes the answer to a push, which git's protocol calls `report-status`.

use crate::names::RefName;
use crate::pkt_line::{self, Band, FLUSH};
use crate::request::PushRequest;

const MAX_REASON_CHARS: usize = 2000;

/// What became of one ref of a push.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RefStatus {
    Updated,
    /// The ref was not updated, for the reason that this holds.
    Refused(String),
}

impl PushRequest {
    /// Returns the body of the response to this push. Git prints each of `messages` after `remote:`.
    ///
    /// Returns `None` if a ref was refused and the program asked for no report. Such a program takes any successful
    /// response as a success, so it must get an HTTP error instead.
    pub fn report(&self, status_of: impl Fn(&RefName) -> RefStatus, messages: &[String]) -> Option<Vec<u8>> {
        let mut report = Vec::new();
        pkt_line::write(&mut report, "unpack ok\n");
        for name in self.commands.iter().map(|command| &command.name) {
            match status_of(name) {
                RefStatus::Updated => pkt_line::write(&mut report, format!("ok {name}\n")),
                RefStatus::Refused(_) if !self.wants_report => return None,
                RefStatus::Refused(why) => pkt_line::write(&mut report, format!("ng {name} {}\n", one_line(&why))),
            }
        }
        report.extend(FLUSH);
        if !self.wants_report {
            report.clear();
        }
        if !self.wants_side_band {
            return Some(report);
        }
        let mut response = Vec::new();
        for message in messages {
            pkt_line::write_band(&mut response, Band::Messages, format!("{}\n", one_line(message)).as_bytes());
        }
        pkt_line::write_band(&mut response, Band::Data, &report);
        response.extend(FLUSH);
        Some(response)
    }
}

/// Returns a response that makes git print `message` and fail, for a push whose commands could not be read.
pub fn fatal_report(message: &str) -> Vec<u8> {
    let mut response = Vec::new();
    pkt_line::write_band(&mut response, Band::Fatal, format!("{}\n", one_line(message)).as_bytes());
    response.extend(FLUSH);
    response
}

/// Shortens a text, and replaces its control characters so that it can neither add a line nor steer a terminal.
fn one_line(text: &str) -> String {
    text.chars().take(MAX_REASON_CHARS).map(|character| if character.is_control() { ' ' } else { character }).collect()
}
