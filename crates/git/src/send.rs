//! Sends a checked push to the server, once, and works out what became of it.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;
use tokio::time::Instant;

use crate::command::{GitCommand, GitOutput};
use crate::error::GitError;
use crate::names::{ObjectId, RefName};
use crate::quarantine::{Quarantine, STREAM_ABOVE};
use crate::remote::{GitRemote, is_unauthorized};
use crate::report::RefStatus;
use crate::request::PushRequest;

const MAX_MESSAGES: usize = 100;

/// Over ssh the user's own configuration applies. These stop it from adding anything to the push.
const SETTINGS: &[&str] = &["push.pushOption=", "push.negotiate=false", "push.useForceIfIncludes=false"];
const OPTIONS: &[&str] =
    &["--porcelain", "--no-progress", "--no-verify", "--no-follow-tags", "--no-signed", "--recurse-submodules=no"];

/// The result of sending a push. All its text may quote the server, so remove credentials from it.
#[derive(Debug)]
pub struct PushReceipt {
    pub outcome: PushOutcome,
    /// The lines that the server asked git to print, such as a link for opening a pull request.
    pub messages: Vec<String>,
}

#[derive(Debug)]
pub enum PushOutcome {
    /// Every ref has its new id on the server.
    Accepted,
    /// At least one ref was refused. This holds the status of each, because others may have been updated.
    Refused(BTreeMap<RefName, RefStatus>),
    /// No command reached the server.
    NotSent(GitError),
    /// The commands may have reached the server, and it did not say what it did with them.
    Unknown(GitError),
}

impl Quarantine {
    /// Pushes the objects that the new ids reach. The server moves a ref only if the ref still has its old id.
    pub async fn send(&self, remote: &GitRemote, deadline: Instant) -> PushReceipt {
        let without_messages = |outcome| PushReceipt { outcome, messages: Vec::new() };
        let trace = match tempfile::NamedTempFile::new_in(self.folder.path()) {
            Ok(file) => file.into_temp_path(),
            Err(error) => return without_messages(PushOutcome::NotSent(error.into())),
        };
        let git = remote
            .connect(GitCommand::new(self.folder.path(), deadline).setting(STREAM_ABOVE))
            .env("GIT_TRACE2_EVENT", &trace);
        let output = match push_command(git, &self.request, remote).output().await {
            Ok(output) => output,
            Err(error @ GitError::NotStarted(_)) => return without_messages(PushOutcome::NotSent(error)),
            Err(error) => return without_messages(PushOutcome::Unknown(error)),
        };
        let messages = output.stderr.lines().filter_map(|line| line.strip_prefix("remote:"));
        let messages = messages.map(|line| line.strip_prefix(' ').unwrap_or(line).trim_end().to_owned());
        PushReceipt {
            outcome: outcome(&self.request, &output, &trace),
            messages: messages.take(MAX_MESSAGES).collect(),
        }
    }
}

fn push_command(git: GitCommand, request: &PushRequest, remote: &GitRemote) -> GitCommand {
    fn or_empty(id: Option<&ObjectId>) -> &str {
        id.map_or("", ObjectId::as_str)
    }
    let commands = || request.commands.iter();
    let git = SETTINGS.iter().fold(git, GitCommand::setting).args(["push"]).args(OPTIONS);
    git.args(request.is_atomic.then_some("--atomic"))
        .args(request.options.iter().map(|option| format!("--push-option={option}")))
        .args(
            commands().map(|command| format!("--force-with-lease={}:{}", command.name, or_empty(command.old.as_ref()))),
        )
        .args(["--", remote.url()])
        .args(commands().map(|command| format!("{}:{}", or_empty(command.new.as_ref()), command.name)))
}

/// Decides what became of a push. The answer is `Unknown` unless there is positive evidence for another.
fn outcome(request: &PushRequest, output: &GitOutput, trace: &Path) -> PushOutcome {
    let error = || if is_unauthorized(output) { GitError::Unauthorized } else { GitError::Failed(output.complaint()) };
    let statuses = BTreeMap::from_iter(String::from_utf8_lossy(&output.stdout).lines().filter_map(parse_status));
    let names = || request.commands.iter().map(|command| &command.name);
    if statuses.keys().eq(names()) {
        return if statuses.values().any(|status| *status != RefStatus::Updated) {
            PushOutcome::Refused(statuses)
        } else if output.status.success() {
            PushOutcome::Accepted
        } else {
            PushOutcome::Unknown(error())
        };
    }
    let after = |prefix: &str| output.stderr.lines().find_map(|line| line.strip_prefix(prefix));
    if ended_while_listing_refs(trace) || after("fatal: the receiving end does not support ").is_some() {
        return PushOutcome::NotSent(error());
    }
    // With a status from 400 to 499, the server says that it did not act on the request.
    match after("error: RPC failed; HTTP ").and_then(|rest| rest.get(..3)?.parse().ok()) {
        Some(status @ 400..=499_u16) => {
            let refusal = RefStatus::Refused(format!("the server answered with HTTP status {status}"));
            PushOutcome::Refused(names().map(|name| (name.clone(), refusal.clone())).collect())
        }
        _ => PushOutcome::Unknown(error()),
    }
}

/// Parses a line of `git push --porcelain`. Returns `None` unless it says for certain what became of a ref.
fn parse_status(line: &str) -> Option<(RefName, RefStatus)> {
    let mut fields = line.splitn(3, '\t');
    let (flag, refspec, summary) = (fields.next()?, fields.next()?, fields.next()?);
    let reason = |prefix| Some(summary.strip_prefix(prefix)?.strip_suffix(')')?.to_owned());
    let status = match flag {
        // The flag `=` says that the ref already had its new id.
        " " | "+" | "-" | "*" | "=" => RefStatus::Updated,
        "!" if summary == "[rejected] (stale info)" => {
            RefStatus::Refused("the ref has moved on the server; fetch, and push again".to_owned())
        }
        "!" => RefStatus::Refused(reason("[remote rejected] (").or_else(|| reason("[rejected] ("))?),
        _ => return None,
    };
    Some((RefName::parse(refspec.split_once(':')?.1)?, status))
}

/// Returns whether git's trace shows that it exited while it was still asking for the server's refs, which it does
/// before it sends any command. The trace must include the exit, so one that was cut short proves nothing.
fn ended_while_listing_refs(trace: &Path) -> bool {
    let mut is_listing = false;
    let trace = std::fs::read(trace).unwrap_or_default();
    for line in trace.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
        // An event may quote an error that is not UTF-8.
        let Ok(event) = serde_json::from_str::<Value>(&String::from_utf8_lossy(line)) else { return false };
        let field = |name| event.get(name).and_then(Value::as_str).unwrap_or_default();
        // The session id of a child process is its parent's, a slash, and its own.
        match (field("sid").contains('/'), field("event"), field("label")) {
            (false, "region_enter", "get_refs_list") => is_listing = true,
            (false, "region_leave", "get_refs_list") => return false,
            (false, "exit", _) => return is_listing,
            _ => {}
        }
    }
    false
}
