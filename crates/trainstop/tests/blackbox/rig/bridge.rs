//! An MCP client that talks to a `trainstop mcp` process over its standard input and output.

use std::fmt::Display;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::mpsc::{self, Receiver};

use super::command::{Command, Process};
use super::{Gate, Value, WAIT_TIMEOUT};

pub struct Bridge {
    process: Process,
    lines: Receiver<String>,
}

impl Gate {
    pub fn bridge(&self, token: &str) -> Bridge {
        self.cli(&["mcp"]).env("TRAINSTOP_TOKEN", token).into_bridge()
    }
}

impl Command {
    /// Starts this `trainstop mcp` command.
    pub fn into_bridge(mut self) -> Bridge {
        let mut process = Process(self.0.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        let (stdout, (sender, lines)) = (BufReader::new(process.0.stdout.take().unwrap()), mpsc::channel());
        std::thread::spawn(move || stdout.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Bridge { process, lines }
    }
}

impl Bridge {
    pub fn send(&mut self, message: impl Display) {
        self.process.0.stdin.as_mut().unwrap().write_all(format!("{message}\n").as_bytes()).unwrap();
    }

    pub fn receive(&self) -> Value {
        self.lines.recv_timeout(WAIT_TIMEOUT).unwrap().parse().unwrap()
    }

    /// Returns the next message if it has already arrived, without waiting.
    pub fn try_receive(&self) -> Option<Value> {
        self.lines.try_recv().ok().map(|line| line.parse().unwrap())
    }

    /// Waits for the next message that is not a notification.
    pub fn response(&self) -> Value {
        std::iter::repeat_with(|| self.receive()).find(|message| message["method"].is_null()).unwrap()
    }

    pub fn ask(&mut self, request: impl Display) -> Value {
        self.send(request);
        self.response()
    }

    /// Closes the bridge's standard input, and returns its exit code.
    pub fn close(&mut self) -> Option<i32> {
        self.process.0.stdin.take();
        self.process.exit_code()
    }
}
