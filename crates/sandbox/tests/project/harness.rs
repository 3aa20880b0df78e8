//! Runs shell commands in a real sandbox, on a machine that is made up for each test.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;

use tempfile::TempDir;
use trainstop_core::Policy;
use trainstop_core::policy::PolicySource;
use trainstop_core::values::destination::EmptyMachine;
use trainstop_mcp::client::LaunchSpec;
use trainstop_sandbox::Sandbox;
use trainstop_sandbox::project::{GuardKeeper, GuardMount, LayoutRequest, Project, ProjectLayout, SandboxActivity};

const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
const ANSWER_MARK: &str = "answer: ";

type Variables = Vec<(OsString, OsString)>;

/// A user's machine, with a home folder that holds the repository `work/app`.
pub struct Machine {
    pub home: PathBuf,
    pub app: PathBuf,
    /// The paths under `sandbox.read`.
    pub read: Vec<PathBuf>,
    pub too_large: Vec<PathBuf>,
    pub hidden: Vec<PathBuf>,
    _top: TempDir,
}

pub struct Conversation {
    first_process: Child,
    answers: BufReader<ChildStdout>,
    pub layout: ProjectLayout,
    pub host_variables: Variables,
    /// What the sandbox is said to be doing once a command has ended.
    pub activity: SandboxActivity,
    _sandbox: Sandbox,
    _runtime: tokio::runtime::Runtime,
}

#[derive(Debug)]
pub struct Outcome {
    pub succeeded: bool,
    pub output: String,
    pub notes: String,
}

impl Machine {
    pub fn new() -> Self {
        let top = tempfile::tempdir().unwrap();
        let home = top.path().canonicalize().unwrap().join("home");
        std::fs::create_dir_all(home.join("work/app")).unwrap();
        let machine = Self {
            app: home.join("work/app"),
            home,
            read: Vec::new(),
            too_large: Vec::new(),
            hidden: Vec::new(),
            _top: top,
        };
        machine.outside(
            "git config --global user.name Ada; git config --global user.email ada@example.com
            git config --global init.defaultBranch main
            git init -q; echo one > file; git add -A; git commit -qm first",
        );
        machine
    }

    /// Runs a script as the user would, in the repository, and returns its output.
    pub fn outside(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-ec", &format!("exec 2>&1; {script}")]).current_dir(&self.app).env_clear();
        let output = shell.env("HOME", &self.home).env("PATH", SYSTEM_PATH).env("GIT_EDITOR", "true").output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout).trim_end().to_owned();
        assert!(output.status.success(), "{script}\n{text}");
        text
    }

    pub fn own_folder(&self) -> PathBuf {
        self.home.join(".local/state/trainstop/sandboxes")
    }

    pub fn project(&self, start: &Path) -> Project {
        Project::find_for_home(start, &self.home).unwrap()
    }

    pub fn layout(&self, start: &Path, conversation: &str) -> ProjectLayout {
        let text = format!("version: 1\nagents:\n  coder: {{ tools: [], sandbox: {{ read: {:?} }} }}\n", self.read);
        let file = self.home.join("trainstop.yaml");
        std::fs::write(&file, &text).unwrap();
        let policy = Policy::compile(PolicySource::new(file.to_str().unwrap(), text), Arc::new(EmptyMachine)).unwrap();
        let request = LayoutRequest {
            policy: &policy,
            rules: &policy.agent("coder").unwrap().sandbox,
            hidden: self.hidden.iter().cloned().chain([self.home.join(".local/state/trainstop")]).collect(),
            project: self.project(start),
            own_folder: &self.own_folder(),
            conversation,
            host_read: Vec::new(),
            host_write: Vec::new(),
            approved_read: Vec::new(),
            programs: vec![("hosts-echo".to_owned(), "/bin/echo".into())],
        };
        let layout = ProjectLayout::new(request).unwrap();
        layout.add_too_large(self.too_large.clone());
        layout
    }

    pub fn converse(&self) -> Conversation {
        self.converse_in(&self.app, "first")
    }

    /// Starts a sandbox whose first process is this program, which then runs only [`first_process`].
    pub fn converse_in(&self, start: &Path, conversation: &str) -> Conversation {
        trainstop_sandbox::declare_inside_program(std::env::current_exe().unwrap());
        let (layout, runtime) = (
            self.layout(start, conversation),
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap(),
        );
        let unused = LaunchSpec { program: "true".into(), args: Vec::new(), env: Vec::new(), folder: "/".into() };
        let (mut launch, sandbox) = runtime.block_on(async { Sandbox::prepare(layout.plan(), unused) }).unwrap();
        launch.args.pop();
        let mut bubblewrap = Command::new(launch.program);
        bubblewrap.args(launch.args).args(["--exact", "harness::first_process", "--ignored", "--nocapture"]);
        let mut child = bubblewrap.env_clear().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        writeln!(child.stdin.as_ref().unwrap(), "{}", serde_json::to_string(&layout.own_folders()).unwrap()).unwrap();
        Conversation {
            answers: BufReader::new(child.stdout.take().unwrap()),
            first_process: child,
            layout,
            host_variables: vec![("PATH".into(), SYSTEM_PATH.into()), ("GIT_EDITOR".into(), "true".into())],
            activity: SandboxActivity::Idle,
            _sandbox: sandbox,
            _runtime: runtime,
        }
    }
}

impl Conversation {
    /// Runs a script that must succeed.
    #[track_caller]
    pub fn run(&mut self, script: &str) -> Outcome {
        let outcome = self.attempt(script);
        assert!(outcome.succeeded, "{script}\n{}\n{}", outcome.output, outcome.notes);
        outcome
    }

    pub fn attempt(&mut self, script: &str) -> Outcome {
        let (succeeded, output) = self.send(Some(self.layout.before_command().unwrap()), script);
        Outcome { succeeded, output, notes: self.layout.inspect(self.activity).join("\n") }
    }

    /// Runs a script as a background process would, with no new guards before it and no inspection after it.
    pub fn in_background(&mut self, script: &str) -> (bool, String) {
        self.send(None, script)
    }

    fn send(&mut self, guards: Option<Vec<GuardMount>>, script: &str) -> (bool, String) {
        let request = (guards, script, self.layout.environment(&self.host_variables, Vec::new()));
        writeln!(self.first_process.stdin.as_ref().unwrap(), "{}", serde_json::to_string(&request).unwrap()).unwrap();
        let mut lines = (&mut self.answers).lines().map(Result::unwrap);
        let answer = lines.find_map(|line| Some(line.split_once(ANSWER_MARK)?.1.to_owned()));
        serde_json::from_str(&answer.unwrap()).unwrap()
    }
}

impl Drop for Conversation {
    fn drop(&mut self) {
        drop(self.first_process.stdin.take());
        self.first_process.wait().unwrap();
    }
}

#[test]
#[ignore = "this is not a test, but the first process of the other tests' sandboxes"]
fn first_process() {
    let mut lines = std::io::stdin().lines().map(Result::unwrap);
    let keeper = GuardKeeper::start(&serde_json::from_str(&lines.next().unwrap()).unwrap()).unwrap();
    for line in lines {
        let (guards, script, variables): (Option<_>, String, Variables) = serde_json::from_str(&line).unwrap();
        if let Some(guards) = guards {
            keeper.renew(guards).unwrap();
        }
        let mut shell = Command::new("/bin/sh");
        shell.args(["-ec", &format!("exec 2>&1; {script}")]).env_clear().envs(variables).stdin(Stdio::null());
        let output = shell.output().unwrap();
        let answer = (output.status.success(), String::from_utf8_lossy(&output.stdout).trim_end().to_owned());
        println!("{ANSWER_MARK}{}", serde_json::to_string(&answer).unwrap());
    }
}
