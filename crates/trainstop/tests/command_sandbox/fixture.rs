//! Starts a sandbox around a scratch project.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use trainstop_sandbox::commands::*;
use trainstop_sandbox::project::{LayoutRequest, Project, ProjectLayout};

const POLICY: &str = "version: 1\nagents: { coder: { tools: [] } }\n";

pub struct Fixture {
    pub sandbox: CommandSandbox,
    pub requests: mpsc::Receiver<OutsideRequest>,
    pub layout: Arc<ProjectLayout>,
    /// The sandbox takes this for the gate's address.
    pub gate: TcpListener,
    pub files: ScratchFiles,
}

/// A folder that holds `project`, which is the only part of it that the sandbox contains.
pub struct ScratchFiles {
    root: TempDir,
}

impl Fixture {
    pub async fn new() -> Self {
        Self::with_ports(&[]).await
    }

    pub async fn with_ports(ports: &[u16]) -> Self {
        trainstop_sandbox::declare_inside_program(env!("CARGO_BIN_EXE_trainstop").into());
        let files = ScratchFiles { root: TempDir::new().unwrap() };
        files.write("gate/trainstop.yaml", POLICY);
        files.write("project/src/readme", "Hello\n");
        files.write("project/.envrc", "");
        let policy = trainstop_engine::load_policy(&files.path("gate/trainstop.yaml")).unwrap();
        let layout = ProjectLayout::new(LayoutRequest {
            policy: &policy,
            rules: &policy.agent("coder").unwrap().sandbox,
            hidden: Vec::new(),
            project: Project::find(&files.path("project")).unwrap(),
            own_folder: &files.path("gate/sandboxes"),
            conversation: "first",
            host_read: Vec::new(),
            host_write: Vec::new(),
            approved_read: Vec::new(),
            programs: Vec::new(),
        });
        let (layout, gate) = (Arc::new(layout.unwrap()), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let started = CommandSandbox::start(CommandSandboxSpec {
            layout: layout.clone(),
            gate_url: &format!("http://{}", gate.local_addr().unwrap()).parse().unwrap(),
            run_token: &"made-up-token".into(),
            ports,
            outside_programs: &["deploy".to_owned()],
            reserved_ports: &[],
        })
        .await;
        let (sandbox, requests) = started.unwrap();
        Self { sandbox, requests, layout, gate, files }
    }

    /// Returns a bash command in the project, whose output and errors go to one new file, and that file.
    pub fn command(&self, line: &str) -> (ConfinedCommand, PathBuf) {
        let (output, path) = tempfile::NamedTempFile::new_in(self.files.path("gate")).unwrap().keep().unwrap();
        let streams = [File::open("/dev/null").unwrap(), output.try_clone().unwrap(), output].map(OwnedFd::from);
        let env = self.layout.environment(&host_env(), Vec::new());
        let folder = self.files.path("project");
        (ConfinedCommand { shell: "/bin/bash".into(), line: line.to_owned(), folder, env, streams }, path)
    }

    pub async fn start(&self, line: &str) -> (RunningCommand, PathBuf) {
        let (command, output) = self.command(line);
        (self.sandbox.run(command).await.unwrap(), output)
    }

    pub async fn run_changed(&self, line: &str, change: impl FnOnce(&mut ConfinedCommand)) -> (CommandEnd, String) {
        let (mut command, output) = self.command(line);
        change(&mut command);
        finish((self.sandbox.run(command).await.unwrap(), output)).await
    }

    pub async fn run(&self, line: &str) -> (CommandEnd, String) {
        self.run_changed(line, |_| ()).await
    }

    /// Runs a line that must succeed, and returns its output.
    pub async fn output(&self, line: &str) -> String {
        let (end, output) = self.run(line).await;
        assert_eq!(end.exit.code(), 0, "{line}: {output} {end:?}");
        output
    }

    pub async fn wait_for_file(&self, name: &str) {
        eventually(name, || self.files.path(name).exists()).await;
    }
}

impl ScratchFiles {
    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().canonicalize().unwrap().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }
}

pub fn host_env() -> Vec<(OsString, OsString)> {
    vec![("PATH".into(), "/usr/local/bin:/usr/bin:/bin".into())]
}

pub async fn finish((running, output): (RunningCommand, PathBuf)) -> (CommandEnd, String) {
    let end = tokio::time::timeout(Duration::from_secs(60), running.wait()).await.expect("the command never ended");
    (end, fs::read_to_string(output).unwrap())
}

pub async fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    for _ in 0..6000 {
        if holds() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("this never came to be: {what}");
}
