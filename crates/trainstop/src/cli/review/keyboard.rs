//! Reads single keys from the terminal, and puts the terminal back as it was afterwards.

use std::io::{self, Stdin};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::termios::{
    FlushArg, LocalFlags, SetArg, SpecialCharacterIndices, Termios, tcflush, tcgetattr, tcsetattr,
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::console::terminal::ask;

/// The bytes of Ctrl-C, Ctrl-D and Ctrl-\.
const QUITTING_BYTES: [u8; 3] = [3, 4, 28];
pub const QUIT: char = 'q';

/// The terminal on standard input, while it hands over each key at once.
pub struct Keyboard {
    stdin: Stdin,
    by_line: Termios,
    by_key: Termios,
}

impl Keyboard {
    pub fn open() -> Result<Self> {
        let stdin = io::stdin();
        let by_line = tcgetattr(&stdin).context("--watch needs a terminal; without one, use `trainstop approve`")?;
        let mut by_key = by_line.clone();
        // Ctrl-C arrives as a key and not as a signal, so that the terminal is put back before the program ends.
        by_key.local_flags.remove(LocalFlags::ICANON | LocalFlags::ECHO | LocalFlags::ISIG);
        for (index, value) in [(SpecialCharacterIndices::VMIN, 1), (SpecialCharacterIndices::VTIME, 0)] {
            if let Some(setting) = by_key.control_chars.get_mut(index as usize) {
                *setting = value;
            }
        }
        tcsetattr(&stdin, SetArg::TCSANOW, &by_key)?;
        Ok(Self { stdin, by_line, by_key })
    }

    /// Waits for one key. Several bytes that arrive together are a paste or a special key, and count as none.
    pub fn next_key(&self, timeout: Duration) -> Result<Option<char>> {
        let mut watched = [PollFd::new(&self.stdin, PollFlags::IN)];
        match poll(&mut watched, Some(&Timespec::try_from(timeout)?)) {
            Ok(0) | Err(rustix::io::Errno::INTR) => return Ok(None),
            ready => ready?,
        };
        let mut buffer = [0; 4096];
        let length = rustix::io::read(&self.stdin, &mut buffer)?;
        Ok(match buffer.get(..length).unwrap_or_default() {
            [] => Some(QUIT),
            bytes if bytes.iter().any(|byte| QUITTING_BYTES.contains(byte)) => Some(QUIT),
            [byte] => Some(char::from(*byte)),
            _ => None,
        })
    }

    /// Throws away whatever has been typed and not yet read.
    pub fn discard_typed(&self) -> Result<()> {
        Ok(tcflush(&self.stdin, FlushArg::TCIFLUSH)?)
    }

    /// Asks for a line of text, which the user can edit as usual.
    pub fn ask_line(&self, question: &str) -> Result<String> {
        tcsetattr(&self.stdin, SetArg::TCSANOW, &self.by_line)?;
        let line = ask(question);
        tcsetattr(&self.stdin, SetArg::TCSAFLUSH, &self.by_key)?;
        Ok(line?)
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        // The terminal may be gone, and then there is nothing to put back.
        let _ = tcsetattr(&self.stdin, SetArg::TCSAFLUSH, &self.by_line);
    }
}
