//! Runs the `trainstop` binary once, with a clean environment and a deadline.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::{self, Child};

use tempfile::NamedTempFile;

use super::{Value, assert_contains, eventually, token};

pub struct Command(pub(super) process::Command);

/// A child process that is killed when this value is dropped.
pub(super) struct Process(pub Child);

#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Command {
    /// Makes the command use the token of the agent or person called `name`.
    pub fn by(self, name: &str) -> Self {
        self.env("TRAINSTOP_TOKEN", &token(name))
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.0.env(name, value);
        self
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.0.env_remove(name);
        self
    }

    pub fn in_folder(mut self, folder: &Path) -> Self {
        self.0.current_dir(folder);
        self
    }

    /// Makes the command run under the shell's `ulimit` with these options.
    pub fn under_ulimit(self, options: &str) -> Self {
        self.under_shell(&format!(r#"ulimit {options} && exec "$0" "$@""#))
    }

    /// Makes a shell run `script`, with the command's words as its `$0` and arguments.
    pub fn under_shell(self, script: &str) -> Self {
        let mut shell = process::Command::new("/bin/sh");
        shell.args(["-c", script]);
        shell.arg(self.0.get_program()).args(self.0.get_args()).current_dir(self.0.get_current_dir().unwrap());
        shell.env_clear().envs(self.0.get_envs().filter_map(|(name, value)| Some((name, value?))));
        shell.stdin(process::Stdio::null());
        Self(shell)
    }

    pub fn with_stdin(mut self, input: &str) -> Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input.as_bytes()).unwrap();
        file.rewind().unwrap();
        self.0.stdin(file);
        self
    }

    #[track_caller]
    pub fn succeeds(self) -> Output {
        let output = self.run();
        assert_eq!(output.code, Some(0), "{output:?}");
        output
    }

    /// Runs the command, and asserts that it exits with `code` and that its standard error contains `complaint`.
    #[track_caller]
    pub fn fails(self, code: i32, complaint: &str) -> Output {
        let output = self.run();
        assert_eq!(output.code, Some(code), "{output:?}");
        assert_contains(&output.stderr, complaint);
        output
    }

    pub fn run(self) -> Output {
        self.run_while(|_| ())
    }

    /// Runs the command, and calls `meanwhile` with its process id before waiting for it.
    pub fn run_while(mut self, meanwhile: impl FnOnce(u32)) -> Output {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        self.0.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let mut process = Process(self.0.spawn().unwrap());
        meanwhile(process.0.id());
        let code = process.exit_code();
        let [stdout, stderr] = [stdout, stderr].map(|file| std::fs::read_to_string(file).unwrap());
        Output { code, stdout, stderr }
    }
}

impl Process {
    pub fn has_exited(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        eventually("the process exits", || self.has_exited());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop((self.0.kill(), self.0.wait()));
    }
}

impl Output {
    /// Returns the table row whose first word is `first`, with each run of white space reduced to one space.
    #[track_caller]
    pub fn row(&self, first: &str) -> String {
        let line = self.stdout.lines().find(|line| line.split_whitespace().next() == Some(first));
        let line = line.unwrap_or_else(|| panic!("no row {first:?} in:\n{}", self.stdout));
        Vec::from_iter(line.split_whitespace()).join(" ")
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}
