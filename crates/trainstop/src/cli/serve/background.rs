//! `trainstop serve --background` starts a gate as a process of its own, and returns once it is listening. The hook and
//! the bridge run this when they find the gate down, so the gate must keep nothing of the agent that was its parent.

use std::ffi::OsString;
use std::fs::{self, File, OpenOptions, TryLockError};
use std::net::TcpStream;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use trainstop_core::Policy;
use trainstop_core::policy::SecretRef;
use trainstop_sandbox::{credential_search_path, inherited_variables};

use crate::console::sockets::GateSockets;
use crate::console::user_gate::{POLL_INTERVAL, UserGate};

/// How long the gate may take to start. It is less than the hook's own limit, so that the user is told the cause.
const START_TIMEOUT: Duration = Duration::from_secs(15);
/// The same for a gate that must start MCP servers first. It is less than the minute that most clients wait.
const START_WITH_SERVERS_TIMEOUT: Duration = Duration::from_secs(50);
const FIRST_EXTRA_DESCRIPTOR: i32 = 3;
/// The most lines of the log that are quoted when the gate fails to start.
const MAX_QUOTED_LINES: usize = 10;

/// The variables that the gate keeps, besides those that its policy names. A coding agent's API keys are not among them.
const KEPT_VARIABLES: [&[&str]; 7] = [
    &["HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ"],
    &["XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR", "XDG_STATE_HOME"],
    // Keyrings and desktop notices need the user's session.
    &["DBUS_SESSION_BUS_ADDRESS", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "GNUPGHOME", "PASSWORD_STORE_DIR"],
    &["SSH_AUTH_SOCK", "KRB5CCNAME", "GH_CONFIG_DIR", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_NOSYSTEM", "GIT_CONFIG_SYSTEM"],
    &["GIT_SSH", "GIT_SSH_COMMAND", "GIT_SSH_VARIANT"],
    &["SSL_CERT_DIR", "SSL_CERT_FILE", "HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"],
    &["TRAINSTOP_BUBBLEWRAP", "TRAINSTOP_DATABASE", "TRAINSTOP_KEY", "PGPASSWORD"],
];

/// Starts the gate unless another process has, and waits until it is listening. `address` is `None` for the coding
/// agents' gate, which knows its own address and is reached through its sockets.
pub fn start(gate: &UserGate, address: Option<&str>) -> Result<()> {
    // A new session has no terminal, so the gate gets none of the terminal's signals. This call fails if an interactive
    // shell ran the command, and that shell sends nothing to a job that has ended.
    let _ = rustix::process::setsid();
    close_fds::set_fds_cloexec(FIRST_EXTRA_DESCRIPTOR, &[]);

    let timeout = if address.is_some() { START_WITH_SERVERS_TIMEOUT } else { START_TIMEOUT };
    let (deadline, sockets) = (Instant::now() + timeout, GateSockets::of(&gate.state)?);
    let wait = || {
        let log = gate.log_file();
        ensure!(Instant::now() < deadline, "it did not listen within {timeout:?}; see {}", log.display());
        std::thread::sleep(POLL_INTERVAL);
        Ok(())
    };
    let turn = gate.open_lock("start.lock")?;
    while let Err(error) = turn.try_lock() {
        match error {
            TryLockError::WouldBlock => wait()?,
            TryLockError::Error(error) => return Err(error.into()),
        }
    }
    let mut started: Option<(Child, u64)> = None;
    let is_listening = || match address {
        Some(address) => TcpStream::connect(address).is_ok(),
        // The gate opens the socket for commands last.
        None => UnixStream::connect(&sockets.http).is_ok() && UnixStream::connect(&sockets.commands).is_ok(),
    };
    while !is_listening() {
        match &mut started {
            None if !gate.is_running() => started = Some(spawn(gate, address)?),
            Some((child, log_start)) => match child.try_wait()? {
                // The gate exits with success if it finds that the user has just started one too.
                Some(status) if status.success() => started = None,
                Some(status) => {
                    bail!(last_words(gate, *log_start).unwrap_or_else(|| format!("it ended with {status}")))
                }
                None => {}
            },
            None => {}
        }
        wait()?;
    }
    Ok(())
}

/// Starts the gate's process. Also returns the length that the log had before.
fn spawn(gate: &UserGate, address: Option<&str>) -> Result<(Child, u64)> {
    let policy = trainstop_engine::load_policy(&gate.config)?;
    ensure!(
        address.is_some() || policy.has_confined_agent(),
        "{} has no agent with `confine: true`",
        gate.config.display()
    );
    super::upkeep::trim_log(&gate.log_file());
    let log = OpenOptions::new().append(true).create(true).mode(0o600).open(gate.log_file());
    let log: File = log.with_context(|| format!("cannot write {}", gate.log_file().display()))?;
    let log_start = log.metadata()?.len();
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("serve").args(gate.flags()?).current_dir("/").env_clear().envs(gate_environment(&policy));
    if let Some(address) = address {
        // MCP servers are found on the `PATH` on which their client found them.
        command.args(["--on-demand", "--listen", address]).envs(inherited_variables(&["PATH"]));
    }
    Ok((command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn()?, log_start))
}

/// Returns the gate's environment. Its `PATH` has no folder of a project, in which an agent could have put a program.
pub fn gate_environment(policy: &Policy) -> Vec<(OsString, OsString)> {
    let named = policy.secrets().filter_map(|secret| match secret {
        SecretRef::Env(name) => Some(name.as_str()),
        SecretRef::File(_) => None,
    });
    let mut variables = inherited_variables(&Vec::from_iter(KEPT_VARIABLES.concat().into_iter().chain(named)));
    variables.push(("PATH".into(), credential_search_path(policy)));
    variables
}

/// Returns the error with which the gate's log ends, if the gate wrote one after the position `start`.
fn last_words(gate: &UserGate, start: u64) -> Option<String> {
    let log = fs::read(gate.log_file()).ok()?;
    let written = String::from_utf8_lossy(log.get(usize::try_from(start).ok()?..)?);
    let lines = written.lines().skip_while(|line| !line.starts_with("error: ")).take(MAX_QUOTED_LINES);
    Some(Vec::from_iter(lines).join("\n").strip_prefix("error: ")?.to_owned())
}
