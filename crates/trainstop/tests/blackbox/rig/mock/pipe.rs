//! The child process of a stdio mock: this test binary again, joining its standard streams to the mock's socket.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};

use crate::rig::Value;

/// The one test that calls [`become_pipe_if_asked`].
const HOST_TEST: &str = "upstreams::a_child_may_print_a_banner_before_it_speaks";
/// The test harness takes this argument for a filter that matches nothing.
const ARGUMENT: &str = "pipe-to=";

pub fn command(mock: SocketAddr) -> Vec<String> {
    let program = std::env::current_exe().unwrap().display().to_string();
    vec![program, "--exact".into(), HOST_TEST.into(), format!("{ARGUMENT}{mock}")]
}

/// In a mock's child this reports the environment, carries bytes until either side closes, and exits.
pub fn become_pipe_if_asked() {
    let Some(mock) = std::env::args().find_map(|word| word.strip_prefix(ARGUMENT).map(str::to_owned)) else { return };
    let mut socket = TcpStream::connect(mock).unwrap();
    socket.set_nodelay(true).unwrap();
    writeln!(socket, "{}", Value::from_iter(std::env::vars())).unwrap();
    // This ends whatever line the harness has begun. It would capture a `println!`.
    io::stdout().write_all(b"Help desk, ready\n").unwrap();
    let inward = socket.try_clone().unwrap();
    std::thread::spawn(move || carry(io::stdin(), inward));
    carry(socket, io::stdout());
}

fn carry(mut from: impl Read, mut to: impl Write) {
    let mut buffer = [0; 8192];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if to.write_all(&buffer[..length]).and_then(|()| to.flush()).is_err() {
            break;
        }
    }
    std::process::exit(0);
}
