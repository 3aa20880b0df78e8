//! `trainstop hook` reads a coding agent's event from standard input, asks the gate about it, and prints the verdict.
//!
//! A coding agent lets its tool run if a hook crashes or times out. To fail closed, the hook does its work on a second
//! thread, and the main thread refuses the call if that thread fails, panics or does not answer in time.

mod claude_code;
mod codex;
mod event;
mod output;
mod request;
pub mod wrapper;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Result, bail};

pub use self::output::CodingAgent;
use self::output::VerdictForAgent;
use self::request::HookSettings;
use crate::console::options::GlobalOptions;
use crate::console::terminal::{inline, print_stderr};

/// The number of seconds after which a coding agent stops waiting for the hook. This is the default of both supported
/// agents, and the value that `trainstop init` writes in their settings.
pub const AGENT_TIMEOUT_SECONDS: u64 = 600;
/// The most seconds that the hook may take, including the wait for a reviewer. The margin lets the hook refuse the call
/// before the coding agent gives up and runs it.
const OWN_TIMEOUT_SECONDS: u64 = AGENT_TIMEOUT_SECONDS - 30;
/// The exit code that makes both Claude Code and Codex block the call. They run the tool after any other failure code.
const REFUSED_EXIT_CODE: u8 = 2;

#[derive(clap::Args)]
pub struct HookArgs {
    /// The coding agent that runs the hook
    host: CodingAgent,
    /// Confine the agent: ask your own gate, starting it if need be, and allow only commands that run through this script
    #[arg(long, value_name = "FILE")]
    wrapper: Option<PathBuf>,
    /// Refuse the call if the gate takes longer than this to answer. Time spent waiting for a reviewer does not count
    #[arg(
        long,
        env = "TRAINSTOP_TIMEOUT_SECONDS",
        default_value_t = 20,
        value_parser = clap::value_parser!(u64).range(1..=OWN_TIMEOUT_SECONDS / 2),
        value_name = "SECONDS"
    )]
    timeout_seconds: u64,
}

/// A message from the hook's worker thread to the main thread.
enum WorkerMessage {
    /// The call is waiting for a reviewer, for at most this duration.
    Holding(Duration),
    Done(Result<VerdictForAgent>),
}

/// Runs the hook and returns its exit code. Every error is reported with the exit code that blocks the call.
pub fn main(HookArgs { host, wrapper, timeout_seconds }: HookArgs, options: GlobalOptions) -> ExitCode {
    let max_hold = Duration::from_secs(OWN_TIMEOUT_SECONDS - 2 * timeout_seconds);
    let settings = HookSettings { host, wrapper, options, max_hold };
    let work = move |holding: &dyn Fn(Duration)| settings.request_verdict(holding);
    let answered = supervise(work, Duration::from_secs(timeout_seconds)).and_then(|verdict| {
        Ok(host.hook_output(verdict).map_or(Ok(()), |words| writeln!(std::io::stdout(), "{words}"))?)
    });
    answered.map_or_else(
        |error| {
            print_stderr(&format!("trainstop: {}", inline(&format!("{error:#}"))));
            ExitCode::from(REFUSED_EXIT_CODE)
        },
        |()| ExitCode::SUCCESS,
    )
}

/// Runs `work` on another thread, and returns an error if it panics or takes longer than `timeout`. `work` can extend
/// the deadline by calling the function that it is given.
fn supervise(
    work: impl FnOnce(&dyn Fn(Duration)) -> Result<VerdictForAgent> + Send + 'static,
    timeout: Duration,
) -> Result<VerdictForAgent> {
    let (tell, progress) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        let verdict = work(&|hold| drop(tell.send(WorkerMessage::Holding(hold))));
        drop(tell.send(WorkerMessage::Done(verdict)));
    })?;
    wait_for_verdict(&progress, timeout)
}

fn wait_for_verdict(progress: &Receiver<WorkerMessage>, timeout: Duration) -> Result<VerdictForAgent> {
    let mut allowed = timeout;
    loop {
        match progress.recv_timeout(allowed) {
            Ok(WorkerMessage::Holding(hold)) => allowed = hold + timeout,
            Ok(WorkerMessage::Done(verdict)) => return verdict,
            Err(RecvTimeoutError::Timeout) => bail!("there was no verdict within {} s", allowed.as_secs()),
            Err(RecvTimeoutError::Disconnected) => bail!("the hook crashed before it had a verdict"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_is_an_error_and_no_verdict() {
        let error = supervise(|_| panic!("on purpose"), Duration::from_secs(OWN_TIMEOUT_SECONDS)).err().unwrap();
        assert!(error.to_string().contains("crashed"), "{error}");
    }
}
