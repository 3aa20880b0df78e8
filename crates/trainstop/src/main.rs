//! The `trainstop` program: the doors to the gate. A door turns its protocol into a `Gate` call, and holds no rule.

mod api;
mod cli;
mod mcp;
mod server;

use std::process::ExitCode;

fn main() -> ExitCode {
    cli::main()
}
