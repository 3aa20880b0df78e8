//! Gets a credential from a command, such as `gh auth token`, and decides when the command must run again.

mod git;
mod process;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use secrecy::{ExposeSecret, SecretString};
use tokio::time::Instant;
use trainstop_core::Policy;
use trainstop_core::policy::{Credential, CredentialScheme};
use url::Url;

use self::process::CredentialProcess;
use super::usable_part_of;

/// The longest time for which a command's token is used.
const TOKEN_TTL: Duration = Duration::from_secs(5 * 60);
/// How long a failure is remembered, so that a burst of calls does not run a broken command once for each.
const FAILURE_TTL: Duration = Duration::from_secs(2);
/// The shortest time between two runs that rejected tokens cause. An agent can provoke any number of rejections.
const REJECTION_INTERVAL: Duration = Duration::from_secs(10);

/// Runs one credential's command when its token is needed, and shares the result among all callers.
pub(super) struct CommandIssuer {
    process: Arc<CredentialProcess>,
    /// The description of the server for `git credential fill`, or `None` for any other command.
    git_request: Option<String>,
    cache: Mutex<CommandCache>,
}

/// A token as a command printed it.
#[derive(Clone)]
pub(super) struct PrintedToken {
    pub token: SecretString,
    pub username: Option<String>,
    /// How long the token is valid, if the command said so.
    lifetime: Option<Duration>,
}

#[derive(Default)]
struct CommandCache {
    /// The latest run, which may not have finished.
    latest: Option<Shared<BoxFuture<'static, FinishedCommand>>>,
    /// The time at which the latest token is dropped because the upstream rejected it.
    drop_at: Option<Instant>,
    /// The earliest time at which another rejected token may be dropped.
    next_drop: Option<Instant>,
}

#[derive(Clone)]
struct FinishedCommand {
    result: Result<PrintedToken, String>,
    /// The end of the result's use, on two clocks. The monotonic clock stops while the machine sleeps, and the system
    /// clock can be set back.
    until: (Instant, SystemTime),
}

impl CommandIssuer {
    /// Returns the issuer of a credential for the upstream at `server`, or `None` if the credential has no command.
    pub fn new(config: &Credential, server: &Url, policy: &Policy) -> Option<Self> {
        let command = config.command()?;
        let username = match &config.scheme {
            CredentialScheme::Basic { username } => username.as_deref(),
            CredentialScheme::Prefix(_) => None,
        };
        Some(Self {
            process: CredentialProcess::new(command, policy).into(),
            git_request: command.is_git_credential_fill().then(|| git::request(server, username)),
            cache: Mutex::default(),
        })
    }

    /// Returns the token. The error message quotes nothing that the command printed.
    pub async fn fetch(&self) -> Result<PrintedToken, String> {
        self.current_run().await.result
    }

    /// Drops the token, at once unless another was dropped within `REJECTION_INTERVAL`.
    pub fn note_rejected(&self) {
        let (mut cache, now) = (self.cache.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
        if cache.drop_at.is_none() {
            cache.drop_at = Some(cache.next_drop.map_or(now, |next| next.max(now)));
        }
    }

    /// Returns the latest run, after starting a new one if its result may no longer be used.
    fn current_run(&self) -> Shared<BoxFuture<'static, FinishedCommand>> {
        let (mut cache, now) = (self.cache.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
        let is_rejected = cache.drop_at.is_some_and(|at| at <= now);
        let is_usable = |done: &FinishedCommand| !is_rejected && now < done.until.0 && SystemTime::now() < done.until.1;
        if let Some(latest) = cache.latest.as_ref().filter(|latest| latest.peek().is_none_or(is_usable)) {
            return latest.clone();
        }
        if cache.drop_at.take().is_some() {
            cache.next_drop = Some(now + REJECTION_INTERVAL);
        }
        let started = run(self.process.clone(), self.git_request.clone()).boxed().shared();
        // The run has its own task, so that a caller who gives up does not stop it for the others.
        tokio::spawn(started.clone());
        cache.latest.insert(started).clone()
    }
}

async fn run(process: Arc<CredentialProcess>, git_request: Option<String>) -> FinishedCommand {
    let output = process.output(git_request.as_deref().unwrap_or_default()).await;
    let result = output.and_then(|output| {
        let read = if git_request.is_some() { git::parse_answer } else { parse_line };
        read(output.expose_secret()).map_err(|fault| format!("{} {fault}", process.name()))
    });
    let kept = match &result {
        Ok(printed) => printed.lifetime.map_or(TOKEN_TTL, usable_part_of).clamp(FAILURE_TTL, TOKEN_TTL),
        Err(_) => FAILURE_TTL,
    };
    FinishedCommand { result, until: (Instant::now() + kept, SystemTime::now() + kept) }
}

/// Reads the output of a command that prints only the token.
fn parse_line(output: &str) -> Result<PrintedToken, &'static str> {
    match output.trim() {
        "" => Err("printed nothing"),
        text if text.contains(['\n', '\r']) => Err("printed more than one line"),
        token => Ok(PrintedToken { token: token.into(), username: None, lifetime: None }),
    }
}
