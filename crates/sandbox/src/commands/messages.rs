//! Defines the messages between the gate and the first process of a command sandbox.
//!
//! They travel on a socket pair, one end of which is the first process's standard input. The pair has no name, so
//! nothing else in the sandbox can connect to it. The gate sends a [`FirstProcessSetup`], and then numbered
//! [`SandboxOrder`]s. A [`SandboxReport`] that answers an order repeats its number.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::frames::as_environment;
use crate::control::{CommandExit, SetupRequest};
use crate::project::{GuardMount, OwnFolderMounts};

pub(super) type OrderId = u64;

#[derive(Serialize, Deserialize)]
pub(super) struct FirstProcessSetup {
    pub request: SetupRequest,
    pub own_folders: OwnFolderMounts,
}

#[derive(Serialize, Deserialize)]
pub(super) enum SandboxOrder {
    /// Start a command. The frame carries its three streams, and the reply comes when it has ended.
    Run(ShellRequest),
    /// Send a signal to the process group of the command that an earlier order started.
    Signal {
        command: OrderId,
        signal: i32,
    },
    /// Stop every process, until a `Resume` names this order.
    Pause,
    Resume(OrderId),
    /// Make a TCP socket in the sandbox's network. The reply's frame carries it, if the kernel has that kind.
    Socket {
        is_ipv6: bool,
    },
    /// Say how each of these paths looks from inside.
    Examine(Vec<PathBuf>),
}

#[derive(Serialize, Deserialize)]
pub(super) struct ShellRequest {
    pub shell: PathBuf,
    pub line: String,
    pub folder: PathBuf,
    #[serde(with = "as_environment")]
    pub env: Vec<(OsString, OsString)>,
    pub guards: Vec<GuardMount>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum SandboxReport {
    Reply(OrderId, OrderReply),
    /// Whether any process other than the first exists. This is sent when the answer changes.
    HasProcesses(bool),
    /// The addresses on which TCP sockets listen. This is sent when the list changes.
    Listening(Vec<SocketAddr>),
    /// The first process is about to exit, for this reason.
    Ending(String),
}

#[derive(Serialize, Deserialize)]
pub(super) enum OrderReply {
    Done,
    Failed(String),
    Ended { exit: CommandExit, folder: Option<PathBuf> },
    Examined(Vec<ExaminedPath>),
}

/// How a path looks from inside the sandbox.
#[derive(Serialize, Deserialize)]
pub(super) struct ExaminedPath {
    /// The first folder or file on the way to the path that does not exist.
    pub first_absent: Option<PathBuf>,
    /// Whether the part of the path that exists is on a read-only mount.
    pub is_read_only: bool,
}
