//! Checks a command's standard streams. They are opened outside the sandbox, so each must give the command nothing but
//! bytes to read or write.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use rustix::fs::{OFlags, fcntl_getfl};
use rustix::net::sockopt::socket_type;
use rustix::net::{AddressFamily, SocketType, getpeername, getsockname};

use crate::error::SandboxError;

/// Returns the streams to give to the command. They are the same ones, so that output keeps its speed and order, except
/// that a file on standard input is replaced by a pipe.
pub(super) fn confine(streams: [OwnedFd; 3]) -> Result<[OwnedFd; 3], SandboxError> {
    let [mut stdin, stdout, stderr] = streams.map(File::from);
    if stdin.metadata()?.is_file() {
        stdin = through_pipe(stdin)?;
    }
    for (stream, name) in [(&stdin, "input"), (&stdout, "output"), (&stderr, "error")] {
        if !is_plain_stream(stream)? {
            let kinds = "a pipe, a terminal, a connected Unix socket, a file or /dev/null";
            return Err(SandboxError(format!("the command's standard {name} is not {kinds}")));
        }
    }
    Ok([stdin, stdout, stderr].map(OwnedFd::from))
}

fn is_plain_stream(stream: &File) -> io::Result<bool> {
    let metadata = stream.metadata()?;
    let kind = metadata.file_type();
    Ok(if kind.is_file() {
        // A command can open its streams again through /proc, for writing, so a file must already be open for that.
        fcntl_getfl(stream)?.intersects(OFlags::WRONLY | OFlags::RDWR)
    } else if kind.is_socket() {
        // Any other socket could be connected anew, to an address outside the sandbox.
        getsockname(stream).is_ok_and(|own| own.address_family() == AddressFamily::UNIX)
            && socket_type(stream)? == SocketType::STREAM
            && getpeername(stream).is_ok()
    } else if kind.is_char_device() {
        stream.is_terminal() || metadata.rdev() == std::fs::metadata("/dev/null")?.rdev()
    } else {
        kind.is_fifo()
    })
}

/// Copies a file into a new pipe, until the file ends or the pipe's last reader has gone.
fn through_pipe(mut file: File) -> io::Result<File> {
    let (reader, mut writer) = io::pipe()?;
    std::thread::Builder::new().name("command-input".into()).spawn(move || io::copy(&mut file, &mut writer))?;
    Ok(OwnedFd::from(reader).into())
}
