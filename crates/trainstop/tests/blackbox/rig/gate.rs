//! Starts, stops and inspects the gate under test.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{self, Stdio};
use std::sync::Mutex;

use tempfile::TempDir;
use tokio::net::TcpSocket;
use trainstop_store::{Location, ReadOnlyStore};

use super::command::{Command, Process};
use super::database::Schema;
use super::policy::NAMES;
use super::{Caller, Response, TOTP_SECRET, Value, eventually, json, text, token};

/// A temporary folder with a policy and a state folder, and the `trainstop serve` process that runs there, if any.
pub struct Gate {
    server: Mutex<Option<(Process, SocketAddr)>>,
    /// A socket that is bound but never listens. Its address stands in for the gate's while the gate is down, so
    /// connections are refused and cannot reach another test's server.
    reserved_socket: TcpSocket,
    folder: TempDir,
    schema: Option<Schema>,
}

impl Gate {
    pub fn start(policy: &str) -> Self {
        let gate = Self::stopped(policy);
        gate.serve();
        gate
    }

    pub fn stopped(policy: &str) -> Self {
        let gate = Self::without_policy();
        gate.write_policy(policy);
        gate
    }

    pub fn without_policy() -> Self {
        let nowhere = TcpSocket::new_v4().unwrap();
        nowhere.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self {
            server: Mutex::default(),
            reserved_socket: nowhere,
            folder: TempDir::new().unwrap(),
            schema: Schema::create_if_configured(),
        }
    }

    /// Starts another node with the same policy and database. Returns `None` on SQLite, where a store has one node.
    pub fn start_second_node(&self) -> Option<Self> {
        self.stopped_second_node().inspect(Self::serve)
    }

    /// Does the same as [`Self::start_second_node`], but does not start the node.
    pub fn stopped_second_node(&self) -> Option<Self> {
        let schema = self.schema.clone()?;
        let mut node = Self::stopped(&self.read("trainstop.yaml"));
        node.schema = Some(schema);
        Some(node)
    }

    pub fn serve(&self) {
        self.serve_with(self.cli(&["serve"]));
    }

    /// Starts the given `serve` command, and waits until the gate is listening.
    pub fn serve_with(&self, mut serve: Command) {
        let before = self.log().len();
        let log = File::options().create(true).append(true).open(self.path("gate.log")).unwrap();
        let mut process = Process(serve.0.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
        let address = || self.log()[before..].split_once("listening on http://")?.1.split_once(',')?.0.parse().ok();
        eventually("the gate listens", || {
            assert!(!process.has_exited(), "the gate did not start");
            address().is_some()
        });
        *self.server.lock().unwrap() = Some((process, address().unwrap()));
    }

    /// Kills the gate with SIGKILL.
    pub fn kill(&self) {
        self.server.lock().unwrap().take();
    }

    /// Stops the gate with SIGTERM, and asserts that it exits with code 0.
    pub fn stop(&self) {
        self.signal("TERM");
        assert_eq!(self.exit_code(), Some(0));
    }

    /// Kills the gate and starts it again, which simulates a crash.
    pub fn restart(&self) {
        self.kill();
        self.serve();
    }

    pub fn pid(&self) -> u32 {
        self.server.lock().unwrap().as_ref().unwrap().0.0.id()
    }

    pub fn signal(&self, name: &str) {
        let id = self.pid();
        assert!(
            process::Command::new("/bin/sh").args(["-c", &format!("kill -{name} {id}")]).status().unwrap().success()
        );
    }

    pub fn exit_code(&self) -> Option<i32> {
        let (mut process, _) = self.server.lock().unwrap().take().unwrap();
        process.exit_code()
    }

    pub fn reload(&self, policy: &str) {
        self.write_policy(policy);
        let reloaded = self.by("root").post("/v1/policy/reload", json!({}));
        assert_eq!(reloaded.status, 200, "{}", reloaded.body);
    }

    /// Returns a caller with the token of the named agent, host or person. An agent's calls go to its standing run.
    pub fn by(&self, name: &str) -> Caller<'_> {
        self.with_token(&token(name))
    }

    pub fn with_token(&self, token: &str) -> Caller<'_> {
        Caller { gate: self, token: token.trim().to_owned() }
    }

    /// Opens a run with these fields as the host `app`, and returns a caller for the agent `bot` in that run.
    pub fn run(&self, mut fields: Value) -> Caller<'_> {
        fields["agent"] = "bot".into();
        let Response { status, body, .. } = self.by("app").post("/v1/runs", fields);
        assert_eq!(status, 201, "{body}");
        self.with_token(text(&body["token"]))
    }

    /// Returns a `trainstop` command that is set up to use this gate's folder, state and address.
    pub fn cli(&self, args: &[&str]) -> Command {
        let mut command = process::Command::new(env!("CARGO_BIN_EXE_trainstop"));
        command.args(args).current_dir(&self.folder).stdin(Stdio::null()).env_clear();
        command.env("PATH", "/usr/bin:/bin").envs(["HOME", "TMPDIR"].map(|name| (name, self.folder.path())));
        command.env("TRAINSTOP_STATE", self.path("state")).env("TRAINSTOP_LISTEN", "127.0.0.1:0");
        command.env("TRAINSTOP_URL", self.url()).env("TOTP_SECRET", TOTP_SECRET);
        command.envs(NAMES.map(|name| (format!("TOKEN_{name}"), token(name))));
        command.envs(self.schema.iter().flat_map(Schema::environment));
        Command(command)
    }

    /// Returns the audit events. They are read from the store, so the running gate receives no request.
    pub fn events(&self) -> Vec<Value> {
        self.cli(&["audit", "export"]).succeeds().stdout.lines().map(|line| line.parse().unwrap()).collect()
    }

    /// Returns the audit events whose `type` is `kind`.
    pub fn events_of(&self, kind: &str) -> Vec<Value> {
        self.events().into_iter().filter(|event| event["type"] == kind).collect()
    }

    pub fn address(&self) -> SocketAddr {
        self.server
            .lock()
            .unwrap()
            .as_ref()
            .map_or_else(|| self.reserved_socket.local_addr().unwrap(), |(_, address)| *address)
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address())
    }

    /// Returns everything that the gate has printed, across restarts.
    pub fn log(&self) -> String {
        self.read("gate.log")
    }

    #[track_caller]
    pub fn await_log(&self, words: &str) {
        eventually(&format!("the log says {words:?}"), || self.log().contains(words));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Returns the contents of a file in the gate's folder, or an empty string if the file is missing.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// Returns the path and contents of every file under the state folder. On PostgreSQL it adds a dump of the
    /// database.
    pub fn state_files(&self) -> Vec<(String, String)> {
        let mut files =
            Vec::from_iter(self.schema.iter().map(|schema| ("trainstop.db, in PostgreSQL".to_owned(), schema.dump())));
        let mut paths = Vec::from_iter(Some(self.path("state")).filter(|state| state.exists()));
        while let Some(path) = paths.pop() {
            match fs::read_dir(&path) {
                Ok(entries) => paths.extend(entries.map(|entry| entry.unwrap().path())),
                Err(_) => {
                    files.push((path.display().to_string(), String::from_utf8_lossy(&fs::read(path).unwrap()).into()))
                }
            }
        }
        files
    }

    pub fn write(&self, name: &str, content: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn set_mode(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path(name), PermissionsExt::from_mode(mode)).unwrap();
    }

    /// Writes an executable shell script.
    pub fn write_script(&self, name: &str, script: &str) {
        // A child process writes the file. If this process did, another test's fork could inherit the open descriptor,
        // and running the script would fail with "Text file busy".
        let write = r#"mkdir -p "${0%/*}" && printf '#!/bin/sh\n%s\n' "$1" > "$0" && chmod 755 "$0""#;
        let status = process::Command::new("/bin/sh").args(["-c", write]).arg(self.path(name)).arg(script).status();
        assert!(status.unwrap().success());
    }

    pub fn write_policy(&self, policy: &str) {
        self.write("trainstop.yaml", policy);
    }

    /// Opens the gate's store with its root key, for tests of what the encrypted records hold.
    pub fn open_store(&self) -> ReadOnlyStore {
        match &self.schema {
            Some(schema) => schema.open_store(),
            None => ReadOnlyStore::open(&Location::Folder(self.path("state")), None).unwrap(),
        }
    }

    /// Makes the store write its journal to its tables, as every commit from the command line does.
    pub fn fold_journal(&self) {
        self.cli(&["audit", "checkpoint"]).succeeds();
    }

    /// Runs SQL directly on the gate's store, for tests that tamper with it.
    pub fn execute_sql(&self, sql: &str) {
        match &self.schema {
            Some(schema) => schema.execute(sql),
            None => rusqlite::Connection::open(self.path("state/trainstop.db")).unwrap().execute_batch(sql).unwrap(),
        }
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The gate's log:\n{}", self.log());
        }
    }
}
