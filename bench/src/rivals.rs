//! Starts the rivals, each in the fastest way that it documents. `bench/rivals/install` puts them under target/.

use std::io::{BufRead, BufReader, Lines, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::agent::ensure_ran;
use crate::desk;
use crate::http::Connection;
use crate::peers::Process;

const START_PATIENCE: Duration = Duration::from_secs(60);

pub struct Rivals {
    pub mcp_proxy: Process,
    pub fastmcp: Process,
    pub langgraph: LangGraph,
}

/// A library, so it is timed inside its own process. See `bench/rivals/langgraph_approval.py`.
pub struct LangGraph {
    process: Process,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Rivals {
    pub async fn start(folder: &Path, upstream: &Process) -> Result<Self> {
        Ok(Self {
            langgraph: LangGraph::start(&folder.join("langgraph.db"))?,
            fastmcp: Process::start(python("fastmcp_proxy.py").arg(format!("{}/mcp", upstream.url)))?,
            mcp_proxy: mcp_proxy().await?,
        })
    }
}

impl LangGraph {
    fn start(database: &Path) -> Result<Self> {
        let mut command = python("langgraph_approval.py");
        let mut process = Process::spawn(command.arg(database).stdin(Stdio::piped()).stdout(Stdio::piped()))?;
        Ok(Self { answers: BufReader::new(process.child.stdout.take().context("no pipe")?).lines(), process })
    }

    pub fn call(&mut self) -> Result<Duration> {
        let (ticket, pipe) = (desk::new_ticket(), self.process.child.stdin.as_mut().context("no pipe")?);
        pipe.write_all(format!("{}\n", desk::arguments(&ticket)).as_bytes())?;
        let answer = self.answers.next().context("LangGraph has stopped")??;
        let (nanoseconds, result) = answer.split_once(' ').context("LangGraph gave no time")?;
        ensure_ran(result.as_bytes(), &ticket)?;
        Ok(Duration::from_nanos(nanoseconds.parse()?))
    }
}

/// Its own command, with a session for each connection and its store of events for resuming turned off. It can front only
/// a server on stdio, so it has the same upstream on a pipe, which costs it less than HTTP costs the others.
async fn mcp_proxy() -> Result<Process> {
    // It does not say which port it got, so it is given one that was just free.
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port().to_string();
    let mut command = Command::new("node");
    command.arg(installed("node_modules/.bin/mcp-proxy")).env("NODE_ENV", "production").stdout(Stdio::null());
    command.args(["--host", "127.0.0.1", "--port", &port, "--server", "stream", "--no-eventStore", "--"]);
    let mut process = Process::spawn(command.arg(std::env::current_exe()?).args(["peer", "upstream-on-stdio"]))?;
    process.url = format!("http://127.0.0.1:{port}");
    let start = Instant::now();
    while Connection::open(&process.url).await.is_err() {
        ensure!(process.child.try_wait()?.is_none() && start.elapsed() < START_PATIENCE, "mcp-proxy did not start");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(process)
}

/// With no variable of ours, so that no tracing or proxy is turned on by accident.
fn python(script: &str) -> Command {
    let mut command = Command::new(installed("venv/bin/python"));
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("rivals").join(script)).env_clear();
    command
}

fn installed(path: &str) -> PathBuf {
    crate::kept("rivals").join(path)
}
