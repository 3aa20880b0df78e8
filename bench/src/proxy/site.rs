//! Starts the TLS server and a gate in front of it, and runs a program against them.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tempfile::{NamedTempFile, TempDir};

use super::CREDENTIAL;
use crate::processes::Process;

const AGENT_TOKEN: &str = "benchmark-agent-token";
const JOB_TIMEOUT: Duration = Duration::from_secs(600);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Both upstreams have a credential, so the gate searches every response that could be text.
const POLICY: &str = r#"
version: 1
agents: { bot: { token: { env: AGENT_TOKEN }, tools: ["*"], sandbox: { read: READABLE } } }
people: { lead: { roles: [reviewer] } }
credentials: { key: { static: { env: CREDENTIAL } } }
upstreams:
  files: { http: { base_url: "SERVER/files", ca: ca.pem }, credential: key, proxy: { reads: pass } }
  npm: { http: { base_url: "SERVER/npm", ca: ca.pem }, credential: key, proxy: { registry: npm } }
"#;

/// The way by which a program reaches the server.
#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    Direct,
    Sandbox,
}

pub struct Site {
    gate: Process,
    server: Process,
    /// The folder of the gate's policy and state, and of the server's certificate.
    folder: TempDir,
    home: TempDir,
}

/// What was measured of a program that succeeded.
pub struct FinishedJob {
    pub printed: String,
    pub seconds: f64,
    /// The peak memory of the first process. For a sandbox, that is the one that holds the proxy.
    pub peak_mib: f64,
}

impl Site {
    /// Starts the gate, and a server whose registry has this many packages.
    pub fn start(packages: usize) -> Result<Self> {
        let (folder, home) = (tempfile::tempdir()?, tempfile::tempdir()?);
        let certificate = folder.path().join("ca.pem").display().to_string();
        let server = Process::peer(&["tls-server", &certificate, &packages.to_string()])?;
        // Node.js may be installed in a folder that a sandbox does not show.
        let readable = [Some(std::env::current_exe()?), node_prefix()];
        let readable = json!(Vec::from_iter(readable.iter().flatten())).to_string();
        let policy = POLICY.replace("SERVER", &server.url).replace("READABLE", &readable);
        let gate = Process::gate(folder.path(), &policy, &[("AGENT_TOKEN", AGENT_TOKEN), ("CREDENTIAL", CREDENTIAL)])?;
        Ok(Self { gate, server, folder, home })
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.server.url)
    }

    pub fn gate_peak_mib(&self) -> Result<f64> {
        self.gate.peak_mib().context("the gate has exited")
    }

    /// Runs this program's own [client](super::client) with `args`.
    pub fn run_client(&self, route: Route, args: &[&str]) -> Result<FinishedJob> {
        let program = std::env::current_exe()?.display().to_string();
        self.run(route, tempfile::tempdir()?.path(), &[&[&program, "client"], args].concat())
    }

    /// Runs a command line in `folder`, and waits for it to succeed.
    pub fn run(&self, route: Route, folder: &Path, words: &[&str]) -> Result<FinishedJob> {
        let (mut command, output) = (self.command(route, words)?, NamedTempFile::new()?);
        command.current_dir(folder).stdout(output.reopen()?);
        let (start, mut peak_mib) = (Instant::now(), 0.0);
        let mut process = Process::spawn(&mut command)?;
        while process.child.try_wait()?.is_none() {
            ensure!(start.elapsed() < JOB_TIMEOUT, "{words:?} did not finish");
            peak_mib = process.peak_mib().unwrap_or(peak_mib);
            std::thread::sleep(POLL_INTERVAL);
        }
        let seconds = start.elapsed().as_secs_f64();
        ensure!(process.child.wait()?.success(), "{words:?} failed");
        Ok(FinishedJob { printed: std::fs::read_to_string(&output)?, seconds, peak_mib })
    }

    fn command(&self, route: Route, words: &[&str]) -> Result<Command> {
        let beside = |name| self.folder.path().join(name);
        let mut command;
        match route {
            Route::Direct => {
                let (program, args) = words.split_first().context("there is no command")?;
                command = Command::new(program);
                command.args(args).env_clear();
                command.envs(["SSL_CERT_FILE", "npm_config_cafile"].map(|name| (name, beside("ca.pem"))));
            }
            Route::Sandbox => {
                command = Command::new(std::env::current_exe()?.with_file_name("trainstop"));
                command.args(["sandbox", "--"]).args(words).env_clear();
                command.env("TRAINSTOP_CONFIG", beside("trainstop.yaml")).env("TRAINSTOP_STATE", beside("state"));
                command.env("TRAINSTOP_URL", &self.gate.url).env("TRAINSTOP_TOKEN", AGENT_TOKEN);
            }
        }
        command.env("HOME", self.home.path()).envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        Ok(command)
    }
}

/// Returns the folder above the `bin` that holds `node`.
fn node_prefix() -> Option<std::path::PathBuf> {
    let node =
        std::env::split_paths(&std::env::var_os("PATH")?).find_map(|bin| bin.join("node").canonicalize().ok())?;
    Some(node.parent()?.parent()?.to_owned())
}
