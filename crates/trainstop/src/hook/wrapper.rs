//! `trainstop confine` is the wrapper that a coding agent runs in place of each command. It hands the command and its
//! streams to the gate, which runs it in the conversation's sandbox, and then exits as the command did.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail};
use rustix::fs::OFlags;
use secrecy::ExposeSecret;
use trainstop_sandbox::commands::{WrapperAnswer, WrapperRequest, send_to_gate};

use super::claude_code::PrefixedScript;
use super::output::CodingAgent;
use crate::console::options::GlobalOptions;
use crate::console::terminal::{inline, print_stderr};
use crate::console::user_gate;

/// The exit code with which a shell reports that it could not run a command.
const NOT_RUN_EXIT_CODE: u8 = 126;

#[derive(clap::Args)]
pub struct ConfineArgs {
    /// The coding agent that runs the command
    host: CodingAgent,
    /// The script from Claude Code, or the conversation's id and the command line from Codex
    #[arg(last = true)]
    words: Vec<String>,
}

/// A command that a coding agent wants to run.
struct HostCommand<'a> {
    host: CodingAgent,
    conversation: &'a str,
    line: &'a str,
    /// What the coding agent would have given to its shell. For Claude Code, that is the line with a preparation.
    script: &'a str,
    /// The file from which Claude Code reads the folder in which the command ended.
    folder_file: Option<&'a Path>,
}

/// Runs the wrapper and returns its exit code.
pub fn main(args: &ConfineArgs, options: &GlobalOptions) -> ExitCode {
    ExitCode::from(run(args, options).unwrap_or_else(|error| {
        print_stderr(&format!("trainstop: {}", inline(&format!("{error:#}"))));
        NOT_RUN_EXIT_CODE
    }))
}

fn run(&ConfineArgs { host, ref words }: &ConfineArgs, options: &GlobalOptions) -> Result<u8> {
    match (host, words.as_slice()) {
        (CodingAgent::ClaudeCode, [script]) => match PrefixedScript::read(script, |name| std::env::var(name).ok())? {
            PrefixedScript::Configured => become_shell("/bin/sh".as_ref(), script),
            PrefixedScript::Command { line, folder_file } => {
                let conversation = &std::env::var("CLAUDE_CODE_SESSION_ID")
                    .context("the command was not run, because Claude Code did not name its conversation")?;
                HostCommand { host, conversation, line: &line, script, folder_file: Some(&folder_file) }.run(options)
            }
        },
        (CodingAgent::Codex, [conversation, line]) => {
            HostCommand { host, conversation, line, script: line, folder_file: None }.run(options)
        }
        _ => bail!("nothing was run. Run commands as usual, and trainstop will confine them"),
    }
}

impl HostCommand<'_> {
    fn run(&self, options: &GlobalOptions) -> Result<u8> {
        let gate = user_gate::ensure_running(options).context("the command was not run")?;
        let request = WrapperRequest {
            host: self.host.name().to_owned(),
            token: gate.token.expose_secret().to_owned(),
            conversation: self.conversation.to_owned(),
            line: self.line.to_owned(),
            shell: users_shell(),
            folder: std::env::current_dir().context("the command was not run, because its folder is gone")?,
            env: std::env::vars_os().collect(),
        };
        // Claude Code's own standard input is a socket on which it never sends anything.
        let (nothing, stdin, stdout, stderr) =
            (File::open("/dev/null")?, std::io::stdin(), std::io::stdout(), std::io::stderr());
        let input = if self.host == CodingAgent::ClaudeCode { nothing.as_fd() } else { stdin.as_fd() };
        let answer = send_to_gate(&gate.command_socket, &request, [input, stdout.as_fd(), stderr.as_fd()]);
        match answer.context("the gate did not say how the command ended, so check its effects before you repeat it")? {
            WrapperAnswer::Refused(reason) => bail!(reason),
            WrapperAnswer::RunUnconfined => become_shell(&request.shell, self.script),
            WrapperAnswer::Ended(end) => {
                for note in &end.notes {
                    print_stderr(&format!("trainstop: {note}"));
                }
                if let (Some(file), Some(folder)) = (self.folder_file, &end.folder)
                    && let Err(error) = report_folder(file, folder)
                {
                    print_stderr(&format!("trainstop: the command ran, but a change of folder is lost: {error}"));
                }
                Ok(end.exit.code())
            }
        }
    }
}

/// Returns the shell for which the coding agents tell their models to write.
fn users_shell() -> PathBuf {
    let is_supported = |shell: &PathBuf| shell.is_absolute() && (shell.ends_with("bash") || shell.ends_with("zsh"));
    std::env::var_os("SHELL").map(PathBuf::from).filter(is_supported).unwrap_or_else(|| "/bin/bash".into())
}

/// Replaces this process with a shell that runs `script` outside any sandbox. It returns only if that fails.
fn become_shell(shell: &Path, script: &str) -> Result<u8> {
    let error = Command::new(shell).args(["-c", "--", script]).exec();
    Err(error).with_context(|| format!("cannot start {}", shell.display()))
}

fn report_folder(file: &Path, folder: &Path) -> std::io::Result<()> {
    let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed();
    let mut file = OpenOptions::new().write(true).create(true).truncate(true).custom_flags(flags).open(file)?;
    file.write_all(&[folder.as_os_str().as_bytes(), b"\n"].concat())
}
