//! A tool that is a command: no shell, a clean environment, bounded output, and nothing left running afterwards.

use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::{sleep, timeout_at};
use tokio_util::sync::CancellationToken;
use trainstop_core::Outcome;
use trainstop_core::outcome::result_with;
use trainstop_core::policy::{Bindings, Template};
use trainstop_core::request::command_line;

use super::launcher::Launcher;
use super::{Errand, Sent};
use crate::sandbox::Ending;

/// How long a process that has left the group may keep the output open after the command has exited.
const LINGER: Duration = Duration::from_millis(500);

pub(super) async fn run(errand: &Errand<'_>, launcher: &Launcher, words: &[Template]) -> Sent {
    let (call, arguments) = (errand.call, errand.arguments()?);
    let args = command_line(words, Bindings::new(&arguments, &call.run, &call.environment));
    let args = args.map_err(|unsendable| Outcome::NotSent(format!("{}.", unsendable.fault)))?;
    let not_started = |why: String| {
        tracing::warn!("{} cannot be started: {why}", call.tool);
        Outcome::NotSent("The tool's program could not be started.".to_owned())
    };
    let (launch, sandbox) = launcher.prepare(args).map_err(not_started)?;

    let deadline = errand.deadline()?;
    let (mut process, group) = launch.spawn().map_err(|error| not_started(error.to_string()))?;
    drop(process.stdin.take());
    let output = Output { room: errand.max_bytes.into(), is_over: CancellationToken::new() };
    let (stdout, stderr) = (output.read(process.stdout.take()), output.read(process.stderr.take()));
    let exit = async {
        let status = process.wait().await;
        drop(group);
        let is_over = output.is_over.clone();
        tokio::spawn(async move { (sleep(LINGER).await, is_over.cancel()) });
        status.map_err(|error| format!("it could not be waited for: {error}"))
    };
    let stopped = |why| Outcome::Doubtful(format!("The command did not finish: {why}."));
    let ended = timeout_at(deadline, async { tokio::try_join!(exit, stdout, stderr) }).await;
    let (status, stdout, stderr) =
        ended.unwrap_or_else(|_| Err("it ran out of time, and was stopped".to_owned())).map_err(stopped)?;
    let ending = match sandbox {
        Some(sandbox) => sandbox.ending().await,
        None => status.code().map_or_else(|| Ending::Signalled(status.signal().unwrap_or_default()), Ending::Exited),
    };
    let code = match ending {
        Ending::Exited(code) => code,
        Ending::NotStarted(why) => return Err(not_started(format!("{why}: {:.1000?}", stderr.trim()))),
        Ending::Signalled(signal) => return Err(stopped(format!("it was ended by signal {signal}"))),
        Ending::Aborted(why) => {
            tracing::warn!("{} was stopped: {why}", call.id);
            return Err(stopped("its sandbox was ended".to_owned()));
        }
    };
    Ok(result_with(
        launcher.scrubber().value(json!({ "exit_code": code, "stdout": stdout, "stderr": stderr })),
        code != 0,
    ))
}

/// The two streams share one bound.
struct Output {
    room: AtomicUsize,
    is_over: CancellationToken,
}

impl Output {
    async fn read(&self, stream: Option<impl AsyncRead + Unpin>) -> Result<String, String> {
        let (mut stream, mut bytes) = (stream.ok_or("it has no pipes")?, Vec::new());
        while let Some(Ok(count @ 1..)) = self.is_over.run_until_cancelled(stream.read_buf(&mut bytes)).await {
            self.room
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |room| room.checked_sub(count))
                .map_err(|_| "its output passed limits.result_bytes, and it was stopped")?;
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}
