//! Runs a command on a terminal of its own, so that a test can read its screen and press keys.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

use super::command::{Command, Process};
use super::eventually;

pub struct Terminal {
    process: Process,
    keys: File,
    printed: Arc<Mutex<Vec<u8>>>,
}

impl Command {
    pub fn on_terminal(mut self) -> Terminal {
        let ends = nix::pty::openpty(None, None).unwrap();
        // Unlike the originals, the copies are not inherited by the commands that other tests start.
        let (keys, own) = (File::from(ends.master.try_clone().unwrap()), ends.slave.try_clone().unwrap());
        drop(ends);
        self.0.stdin(own.try_clone().unwrap()).stdout(own.try_clone().unwrap()).stderr(own);
        let (mut screen, printed) = (keys.try_clone().unwrap(), Arc::new(Mutex::new(Vec::new())));
        let filled = printed.clone();
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = screen.read(&mut buffer) {
                filled.lock().unwrap().extend_from_slice(&buffer[..length]);
            }
        });
        Terminal { process: Process(self.0.spawn().unwrap()), keys, printed }
    }
}

impl Terminal {
    pub fn press(&mut self, keys: &str) {
        self.keys.write_all(keys.as_bytes()).unwrap();
    }

    /// Waits until the command prints `words`. Returns what it has printed since the last wait, up to those words.
    #[track_caller]
    pub fn await_text(&mut self, words: &str) -> String {
        let find = |printed: &[u8]| printed.windows(words.len()).position(|window| window == words.as_bytes());
        eventually(&format!("the terminal shows {words:?}"), || find(&self.printed.lock().unwrap()).is_some());
        let mut printed = self.printed.lock().unwrap();
        let end = find(&printed).unwrap() + words.len();
        String::from_utf8_lossy(&Vec::from_iter(printed.drain(..end))).into_owned()
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        self.process.exit_code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The terminal shows:\n{}", String::from_utf8_lossy(&self.printed.lock().unwrap()));
        }
    }
}
