//! The `trainstop` program. It contains the doors, which are the entry points to the gate: the HTTP API, the MCP
//! endpoint, the web pages, the coding agents' hook and the command line. A door only translates its protocol into
//! calls of `Gate` methods, so the same rules apply at every door.

mod api;
mod cli;
mod console;
mod door;
mod hook;
mod mcp;
mod policy_edit;
mod proxy;
mod server;
mod span_export;
mod text;
mod tls;
mod web;

use std::process::ExitCode;

/// The program uses mimalloc because each tool call makes many small allocations, and because the store's writer thread
/// frees memory that other threads allocated. mimalloc handles both patterns quickly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    if let Ok(program) = std::env::current_exe() {
        trainstop_sandbox::declare_inside_program(program);
    }
    cli::main()
}
