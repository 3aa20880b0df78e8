//! Reads and writes pkt-lines, the frames of git's protocol. Each starts with its whole length in four hexadecimal
//! digits. The length `0000`, which git calls a flush, ends a list of them.

use std::io::{ErrorKind, Read};

use crate::error::GitError;

pub(crate) const FLUSH: &[u8] = b"0000";
const HEADER_BYTES: usize = 4;
const MAX_DATA_BYTES: usize = 65516;

/// The streams that share one response, if the program asked for a side-band.
#[derive(Clone, Copy)]
pub(crate) enum Band {
    Data = 1,
    Messages = 2,
    Fatal = 3,
}

/// Reads one line of text, without its line feed. Returns `None` for a flush. It reads no byte beyond the line.
pub(crate) fn read_text(input: &mut impl Read) -> Result<Option<String>, GitError> {
    let (mut header, mut length) = ([0; HEADER_BYTES], [0; 2]);
    read_exactly(input, &mut header)?;
    let malformed = || GitError::unacceptable("it is not in git's pkt-line format");
    hex::decode_to_slice(header, &mut length).map_err(|_| malformed())?;
    let length = usize::from(u16::from_be_bytes(length));
    if length == 0 {
        return Ok(None);
    }
    let data_bytes = length.checked_sub(HEADER_BYTES).filter(|bytes| (1..=MAX_DATA_BYTES).contains(bytes));
    let mut data = vec![0; data_bytes.ok_or_else(malformed)?];
    read_exactly(input, &mut data)?;
    data.pop_if(|last| *last == b'\n');
    String::from_utf8(data).map(Some).map_err(|_| GitError::unacceptable("a ref name or an option is not UTF-8"))
}

/// Appends one line. The caller keeps `data` within the protocol's limit of 65,516 bytes.
pub(crate) fn write(output: &mut Vec<u8>, data: impl AsRef<[u8]>) {
    let data = data.as_ref();
    output.extend(format!("{:04x}", data.len() + HEADER_BYTES).bytes());
    output.extend_from_slice(data);
}

/// Appends any amount of data to one band.
pub(crate) fn write_band(output: &mut Vec<u8>, band: Band, data: &[u8]) {
    for piece in data.chunks(MAX_DATA_BYTES - 1) {
        write(output, [&[band as u8], piece].concat());
    }
}

fn read_exactly(input: &mut impl Read, buffer: &mut [u8]) -> Result<(), GitError> {
    input.read_exact(buffer).map_err(|error| {
        if error.kind() == ErrorKind::UnexpectedEof {
            GitError::unacceptable("it ends too early")
        } else {
            error.into()
        }
    })
}
