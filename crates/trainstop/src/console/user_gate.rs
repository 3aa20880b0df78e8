//! The user's gate is the one gate that serves all of a user's coding agents. `trainstop init claude-code` sets it up,
//! and it starts on demand. This file says where its files are, and how to reach and stop it.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Pid, Signal, kill_process};
use secrecy::SecretString;
use trainstop_engine::tokens::token_file;
use url::Url;

use super::client::GateClient;
use super::options::GlobalOptions;
use super::sockets::GateSockets;

/// The policy's name for the host whose token the hook and the wrapper use.
pub const HOOK: &str = "hook";
/// The policy's name for the user.
pub const PERSON: &str = "me";
pub const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How long a gate may take to finish its calls in flight and stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(90);

/// A gate that starts on demand: the one that `trainstop init` has set up for coding agents, or one that a bridge starts.
#[derive(Clone)]
pub struct UserGate {
    pub config: PathBuf,
    pub state: PathBuf,
    /// The address of its pages. `init` chooses it once.
    pub url: Url,
}

/// What the hook and the wrapper need in order to use the running gate.
pub struct RunningGate {
    pub http_socket: PathBuf,
    pub command_socket: PathBuf,
    /// The hook's token, which cannot approve anything.
    pub token: SecretString,
    url: Url,
}

/// Returns the way to the user's gate, which is started first if it is not running. This blocks.
pub fn ensure_running(options: &GlobalOptions) -> Result<RunningGate> {
    let gate = options.user_gate().context("your gate is not set up; run `trainstop init claude-code` or `codex`")?;
    let file = token_file(&gate.state, HOOK);
    let token = fs::read_to_string(&file)
        .with_context(|| format!("run `trainstop init` again, because {} cannot be read", file.display()))?;
    let GateSockets { http, commands, .. } = gate.start_if_stopped()?;
    Ok(RunningGate { http_socket: http, command_socket: commands, token: token.trim().into(), url: gate.url })
}

/// Returns the usual path of the policy of the user's gate, or `None` if the user has no home folder.
pub fn default_config() -> Option<PathBuf> {
    let chosen = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    Some(chosen.or_else(|| Some(std::env::home_dir()?.join(".config")))?.join("trainstop/trainstop.yaml"))
}

impl RunningGate {
    pub fn client(&self) -> Result<GateClient> {
        GateClient::on_socket(&self.http_socket, self.url.clone(), &self.token)
    }
}

impl UserGate {
    /// Returns the gate with this policy and state folder, or `None` if `init` has not set it up as the user's gate.
    pub fn at(config: &Path, state: PathBuf) -> Option<Self> {
        let url = fs::read_to_string(Self::address_file(&state)).ok()?.trim().parse().ok()?;
        Some(Self { config: std::path::absolute(config).ok()?, state, url })
    }

    /// Returns the file that holds the gate's URL, and so marks a state folder as that of a user's gate.
    pub fn address_file(state: &Path) -> PathBuf {
        state.join("address")
    }

    /// Returns the file to which the gate writes its log when it has been started on demand.
    pub fn log_file(&self) -> PathBuf {
        self.state.join("gate.log")
    }

    /// Returns the flags with which a command finds this gate, whatever its environment is.
    pub fn flags(&self) -> Result<[&str; 4]> {
        let not_text = |path: &Path| format!("the path {} is not UTF-8", path.display());
        let config = self.config.to_str().with_context(|| not_text(&self.config))?;
        Ok(["--config", config, "--state", self.state.to_str().with_context(|| not_text(&self.state))?])
    }

    /// Starts the gate unless it is listening already, and returns its sockets.
    pub fn start_if_stopped(&self) -> Result<GateSockets> {
        let sockets = GateSockets::of(&self.state).context("cannot find the gate's sockets")?;
        if UnixStream::connect(&sockets.http).is_err() {
            self.start_in_background(&[])?;
        }
        Ok(sockets)
    }

    /// Runs `trainstop serve --background` with these further flags, which returns once the gate is listening.
    pub fn start_in_background(&self, flags: &[&str]) -> Result<()> {
        // The gate is started by a process that then exits. A coding agent that ends this process with all of its
        // descendants therefore cannot find the gate among them.
        let mut starter = Command::new(std::env::current_exe()?);
        starter.args(["serve", "--background"]).args(self.flags()?).args(flags).env_remove("TRAINSTOP_LISTEN");
        let ended =
            starter.env_remove("TRAINSTOP_URL").stdin(Stdio::null()).output().context("cannot start the gate")?;
        let said = String::from_utf8_lossy(&ended.stderr);
        ensure!(ended.status.success(), "the gate cannot start: {}", said.trim().trim_start_matches("error: "));
        Ok(())
    }

    /// Returns a client with the user's stored token. It uses the gate's socket, because another program could be
    /// listening on the gate's port.
    pub fn reviewer_client(&self) -> Result<GateClient> {
        let token = fs::read_to_string(token_file(&self.state, PERSON)).map_err(|_| {
            anyhow!(
                "no token was given, and none is stored where an unconfined agent could read it. Use the inbox at {}, \
                 or give --token-file",
                self.pages_url()
            )
        })?;
        GateClient::on_socket(&self.start_if_stopped()?.http, self.url.clone(), &token.trim().into())
    }

    /// Returns the URL at which a browser reaches the gate. A passkey works on `localhost`, but not on an IP address.
    pub fn pages_url(&self) -> String {
        self.url.as_str().replacen("//127.0.0.1", "//localhost", 1)
    }

    /// Records that this process is the gate, for as long as the returned file stays open. Returns `None` if another
    /// process is.
    pub fn claim(&self) -> io::Result<Option<File>> {
        let file = self.open_lock("gate.pid")?;
        // `is_running` holds the lock for a moment, so one refusal does not show that a gate has it.
        for _ in 0..20 {
            match file.try_lock() {
                Ok(()) => {
                    file.set_len(0)?;
                    (&file).write_all(format!("{}\n", std::process::id()).as_bytes())?;
                    return Ok(Some(file));
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(POLL_INTERVAL),
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        Ok(None)
    }

    /// Returns whether a process is the gate. That process may still be starting, or already be stopping.
    pub fn is_running(&self) -> bool {
        File::open(self.state.join("gate.pid"))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Returns the id of the gate's process, if it is running.
    pub fn pid(&self) -> Option<Pid> {
        let written = self.is_running().then(|| fs::read_to_string(self.state.join("gate.pid")))?.ok()?;
        Pid::from_raw(written.trim().parse().ok().filter(|pid| *pid > 0)?)
    }

    /// Stops the gate if it is running, and waits until it has ended.
    pub fn stop(&self) -> Result<()> {
        let Some(pid) = self.pid() else { return Ok(()) };
        match kill_process(pid, Signal::TERM) {
            Err(error) if error != rustix::io::Errno::SRCH => return Err(error).context("cannot stop the gate"),
            _ => {}
        }
        let deadline = Instant::now() + STOP_TIMEOUT;
        while self.pid() == Some(pid) {
            ensure!(Instant::now() < deadline, "the gate, process {}, has not stopped yet", pid.as_raw_nonzero());
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    /// Opens a private file in the state folder that is used as a lock.
    pub fn open_lock(&self, name: &str) -> io::Result<File> {
        let opened =
            OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(self.state.join(name));
        opened.map_err(|error| io::Error::other(format!("{}: {error}", self.state.display())))
    }
}
