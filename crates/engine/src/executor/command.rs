//! Runs a tool that is a local command. The command runs without a shell, in a clean environment and with a limit on
//! its output. Its process group is killed when it ends.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr, ChildStdout};
use tokio::time::Instant;
use trainstop_core::Outcome;
use trainstop_core::model::tool_result::result_from_data;
use trainstop_core::policy::request::command_line;
use trainstop_core::policy::{Bindings, Template};
use trainstop_mcp::client::ProcessGroup;
use trainstop_mcp::timer::ResponseTimer;
use trainstop_sandbox::CommandExit;

use super::launcher::Launcher;
use super::scrub::Scrubber;
use super::{OutboundCall, SendResult, body};

/// How long to keep reading output after the command has exited. A process that has left the command's process group
/// could otherwise keep the pipes open forever.
const OUTPUT_DRAIN_TIMEOUT: Duration = Duration::from_millis(500);
const READ_BYTES: usize = 16 << 10;

/// The output of a command. The size limit applies to both streams together.
#[derive(Default)]
struct CommandOutput {
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

/// Runs the command with `words` as its argument templates, and returns its exit code and output as a tool result.
pub(super) async fn run(outbound: &OutboundCall<'_>, launcher: &Launcher, words: &[Template]) -> SendResult {
    let (call, arguments) = (outbound.call, outbound.arguments()?);
    let args = command_line(words, Bindings::new(&arguments, &call.run, &call.environment));
    let args = args.map_err(|unsendable| Outcome::NotSent(format!("{}.", unsendable.message)))?;
    let not_started = |why: String| {
        tracing::warn!("{} cannot be started: {why}", call.tool);
        Outcome::NotSent("The tool's program could not be started.".to_owned())
    };
    let (launch, sandbox) = launcher.prepare(args).map_err(not_started)?;

    let mut timer = ResponseTimer::new(outbound.deadline()?, outbound.memory);
    let (process, group) = launch.spawn().map_err(|error| not_started(error.to_string()))?;
    let mut output = CommandOutput::default();
    let stopped = |why| Outcome::Unknown(format!("The command did not finish: {why}."));
    let ended = timer.run(finish(process, group, &mut output, outbound)).await;
    let status = ended.unwrap_or_else(|| Err("it ran out of time, and was stopped".to_owned())).map_err(stopped)?;
    let ending = match sandbox {
        Some(sandbox) => sandbox.command_exit().await,
        None => status
            .code()
            .map_or_else(|| CommandExit::Signalled(status.signal().unwrap_or_default()), CommandExit::Exited),
    };
    let code = match ending {
        CommandExit::Exited(code) => code,
        CommandExit::NotStarted(why) => {
            let said = launcher.scrubber().text(String::from_utf8_lossy(&output.stderr).into_owned());
            return Err(not_started(format!("{why}: {:.1000?}", said.trim())));
        }
        CommandExit::Signalled(signal) => return Err(stopped(format!("it was ended by signal {signal}"))),
        CommandExit::Aborted(why) => {
            tracing::warn!("{} was stopped: {why}", call.id);
            return Err(stopped("its sandbox was ended".to_owned()));
        }
    };
    output.into_result(code, outbound, &launcher.scrubber()).await
}

/// Waits for the process to exit and for its output to end, and kills the rest of its process group.
async fn finish(
    mut process: Child,
    group: ProcessGroup,
    output: &mut CommandOutput,
    outbound: &OutboundCall<'_>,
) -> Result<ExitStatus, String> {
    drop(process.stdin.take());
    let (stdout, stderr) = process.stdout.take().zip(process.stderr.take()).ok_or("it has no pipes")?;
    let mut reading = std::pin::pin!(output.read(stdout, stderr, outbound));
    let status = tokio::select! {
        read = &mut reading => {
            read?;
            process.wait().await
        }
        status = process.wait() => {
            drop(group);
            ResponseTimer::new(Instant::now() + OUTPUT_DRAIN_TIMEOUT, outbound.memory).run(reading).await.transpose()?;
            status
        }
    };
    status.map_err(|error| format!("it could not be waited for: {error}"))
}

impl CommandOutput {
    async fn read(
        &mut self,
        mut stdout: ChildStdout,
        mut stderr: ChildStderr,
        outbound: &OutboundCall<'_>,
    ) -> Result<(), String> {
        let (mut is_stdout_open, mut is_stderr_open) = (true, true);
        loop {
            self.stdout.reserve(READ_BYTES);
            self.stderr.reserve(READ_BYTES);
            tokio::select! {
                read = stdout.read_buf(&mut self.stdout), if is_stdout_open => is_stdout_open = matches!(read, Ok(1..)),
                read = stderr.read_buf(&mut self.stderr), if is_stderr_open => is_stderr_open = matches!(read, Ok(1..)),
                else => return Ok(()),
            }
            let total = self.stdout.len() + self.stderr.len();
            if total > outbound.max_bytes {
                return Err("its output passed limits.result_bytes, and it was stopped".to_owned());
            }
            outbound.memory.reserve_to_receive(total).await;
        }
    }

    /// Builds the tool result, with secrets removed. A stream that is not UTF-8 is shown with escapes, and its exact
    /// bytes are attached in a separate content block.
    async fn into_result(self, code: i32, outbound: &OutboundCall<'_>, scrubber: &Scrubber) -> SendResult {
        body::reserve_for_text(&[&self.stdout, &self.stderr], outbound, code != 0).await?;
        let mut attachments = Vec::new();
        let mut text_of = |name: &str, bytes| {
            String::from_utf8(scrubber.bytes(bytes)).unwrap_or_else(|error| {
                let blob = STANDARD.encode(error.as_bytes());
                let resource =
                    json!({ "uri": format!("trainstop:{name}"), "mimeType": body::BINARY_MEDIA_TYPE, "blob": blob });
                attachments.push(json!({ "type": "resource", "resource": resource }));
                with_escapes(error.as_bytes())
            })
        };
        let (stdout, stderr) = (text_of("stdout", self.stdout), text_of("stderr", self.stderr));
        let data = [("exit_code", Value::from(code)), ("stdout", stdout.into()), ("stderr", stderr.into())];
        let mut result = result_from_data(data.into_iter().collect(), code != 0);
        if let Some(Value::Array(blocks)) = result.get_mut("content") {
            blocks.extend(attachments);
        }
        Ok(result)
    }
}

/// Converts bytes to text, and writes each byte that is not valid UTF-8 as an escape such as `\xff`.
fn with_escapes(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}
