//! Runs a coding agent's commands in one sandbox that lasts for the whole conversation.
//!
//! Three kinds of process talk to the gate here, each over a Unix socket:
//!
//! | Process | Module | It sends | It is trusted |
//! |---|---|---|---|
//! | The wrapper, which the coding agent runs in place of a shell | `wrapper` | A command line and its streams | As the user |
//! | The sandbox's first process | `first_process`, `link` | How commands end, and which ports they listen on | Yes |
//! | `trainstop outside`, which a command runs | `outside` | A command to run unconfined | No |

#[cfg(target_os = "linux")]
pub mod first_process;
mod frames;
mod inspection;
mod launch;
mod line_paths;
mod link;
mod messages;
mod notes;
mod outside;
mod ports;
mod running;
mod sandbox;
mod shims;
mod streams;
mod unconfined;
mod wrapper;

pub use launch::FIRST_PROCESS_COMMAND;
pub use outside::{OutsideAnswer, OutsidePurpose, OutsideRequest, ask_for_outside};
pub use running::{CommandEnd, ConfinedCommand, RunningCommand};
pub use sandbox::{CommandSandbox, CommandSandboxSpec, PauseGuard};
pub use unconfined::{OutsideOutput, run_outside};
pub use wrapper::{WrapperAnswer, WrapperConnection, WrapperRequest, send_to_gate};
