//! Sends and receives frames on a Unix socket. A frame is a length of four bytes and that much JSON. It may carry file
//! descriptors, which travel with its first byte.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream as BlockingStream;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::Interest;
use tokio::net::UnixStream;

use crate::control::RECEIVE_FLAGS;

/// The largest frame. It has room for a command line and an environment of the sizes that the kernel allows.
pub(super) const MAX_FRAME_BYTES: usize = 8 << 20;
/// The most descriptors in a frame, which are a command's three streams.
const MAX_DESCRIPTORS: usize = 3;
const LENGTH_BYTES: usize = size_of::<u32>();

pub(super) fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let json = serde_json::to_vec(message)?;
    let length = u32::try_from(json.len()).ok().filter(|_| json.len() <= MAX_FRAME_BYTES).ok_or_else(too_large)?;
    Ok([&length.to_be_bytes(), json.as_slice()].concat())
}

pub(super) fn send_blocking(
    mut socket: &BlockingStream,
    message: &impl Serialize,
    descriptors: &[BorrowedFd],
) -> io::Result<()> {
    let frame = encode(message)?;
    let sent = send_some(socket.as_fd(), &frame, descriptors)?;
    socket.write_all(frame.get(sent..).unwrap_or_default())
}

pub(super) fn receive_blocking<T: DeserializeOwned>(mut socket: &BlockingStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let (mut length, mut descriptors) = ([0; LENGTH_BYTES], Vec::new());
    let received = receive_some(socket.as_fd(), &mut length, &mut descriptors)?;
    socket.read_exact(length.get_mut(received..).unwrap_or_default())?;
    let mut json = body_buffer(length, MAX_FRAME_BYTES)?;
    socket.read_exact(&mut json)?;
    Ok((serde_json::from_slice(&json)?, descriptors))
}

/// Sends a frame that [`encode`] made.
pub(super) async fn send(socket: &UnixStream, mut frame: &[u8], descriptors: &[OwnedFd]) -> io::Result<()> {
    let mut descriptors = Vec::from_iter(descriptors.iter().map(AsFd::as_fd));
    while !frame.is_empty() {
        let sent = socket.async_io(Interest::WRITABLE, || send_some(socket.as_fd(), frame, &descriptors)).await?;
        frame = frame.get(sent..).unwrap_or_default();
        descriptors.clear();
    }
    Ok(())
}

/// Receives a frame of at most `max_bytes`. If the future is dropped, part of a frame may be lost.
pub(super) async fn receive<T: DeserializeOwned>(
    socket: &UnixStream,
    max_bytes: usize,
) -> io::Result<(T, Vec<OwnedFd>)> {
    let (mut length, mut descriptors) = ([0; LENGTH_BYTES], Vec::new());
    fill(socket, &mut length, &mut descriptors).await?;
    let mut json = body_buffer(length, max_bytes)?;
    fill(socket, &mut json, &mut descriptors).await?;
    Ok((serde_json::from_slice(&json)?, descriptors))
}

async fn fill(socket: &UnixStream, mut buffer: &mut [u8], descriptors: &mut Vec<OwnedFd>) -> io::Result<()> {
    while !buffer.is_empty() {
        let received =
            socket.async_io(Interest::READABLE, || receive_some(socket.as_fd(), buffer, descriptors)).await?;
        buffer = buffer.get_mut(received..).unwrap_or_default();
    }
    Ok(())
}

fn send_some(socket: BorrowedFd, bytes: &[u8], descriptors: &[BorrowedFd]) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut attached = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() && !attached.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(too_large());
    }
    Ok(retry_on_intr(|| sendmsg(socket, &[IoSlice::new(bytes)], &mut attached, SendFlags::empty()))?)
}

fn receive_some(socket: BorrowedFd, buffer: &mut [u8], descriptors: &mut Vec<OwnedFd>) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    let received = retry_on_intr(|| recvmsg(socket, &mut [IoSliceMut::new(buffer)], &mut attached, RECEIVE_FLAGS))?;
    for message in attached.drain() {
        if let RecvAncillaryMessage::ScmRights(received) = message {
            descriptors.extend(received);
        }
    }
    match received.bytes {
        _ if descriptors.len() > MAX_DESCRIPTORS => Err(too_large()),
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        bytes => Ok(bytes),
    }
}

fn body_buffer(length: [u8; LENGTH_BYTES], max_bytes: usize) -> io::Result<Vec<u8>> {
    let length = usize::try_from(u32::from_be_bytes(length)).ok().filter(|length| *length <= max_bytes);
    Ok(vec![0; length.ok_or_else(too_large)?])
}

fn too_large() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the message is too large")
}

/// Serialises bytes as base64.
pub(super) mod as_base64 {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

/// Serialises an environment, which need not be UTF-8, as base64 of its names and values, each ended by a zero byte.
pub(super) mod as_environment {
    use std::ffi::{OsStr, OsString};
    use std::os::unix::ffi::OsStrExt;

    use serde::{Deserializer, Serializer};

    use crate::commands::frames::as_base64;

    pub fn serialize<S: Serializer>(env: &[(OsString, OsString)], serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::new();
        for word in env.iter().flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]) {
            if word.contains(&0) {
                return Err(serde::ser::Error::custom("an environment variable contains a zero byte"));
            }
            bytes.extend_from_slice(word);
            bytes.push(0);
        }
        as_base64::serialize(&bytes, serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<(OsString, OsString)>, D::Error> {
        let bytes = as_base64::deserialize(deserializer)?;
        let mut words = bytes.split(|byte| *byte == 0).map(|word| OsStr::from_bytes(word).to_owned());
        Ok(std::iter::from_fn(|| words.next().zip(words.next())).collect())
    }
}
