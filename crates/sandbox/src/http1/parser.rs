//! Splits the bytes that a program sends into requests. It does no IO, so that it can be fuzzed.

use bytes::{Buf, Bytes, BytesMut};

use super::head::{self, BodyFraming, RequestFault, RequestHead};

/// The longest line that may start a chunk, with its extensions.
const MAX_CHUNK_LINE_BYTES: usize = 1024;
const BAD_CHUNK: &str = "a chunk of its body is malformed";

/// Reads the requests of one connection. Call [`Self::head`], and then [`Self::piece`] until the body ends. After an
/// error, the rest of the connection cannot be read.
#[derive(Default)]
pub struct RequestParser {
    /// The bytes that have arrived and are not parsed yet. The caller appends to them.
    pub unread: BytesMut,
    next: BodyPart,
}

/// The result of reading on in a body.
#[derive(Debug, PartialEq)]
pub enum BodyPiece {
    Data(Bytes),
    End,
    /// More bytes must arrive first.
    Incomplete,
}

/// The part of a body that comes next. The numbers are the bytes that remain of that part.
#[derive(Clone, Copy, Default)]
enum BodyPart {
    #[default]
    Nothing,
    Counted(u64),
    ChunkLine,
    ChunkData(u64),
    /// The line break after a chunk's data.
    ChunkEnd,
    /// The empty line after the last chunk.
    LastLine,
}

impl RequestParser {
    /// Returns the next request's head, or `None` if more bytes must arrive first.
    pub fn head(&mut self) -> Result<Option<RequestHead>, RequestFault> {
        let Some((head, length)) = head::parse(&self.unread)? else { return Ok(None) };
        self.unread.advance(length);
        self.next = match head.framing {
            BodyFraming::Length(length) => BodyPart::Counted(length),
            BodyFraming::Chunked => BodyPart::ChunkLine,
        };
        Ok(Some(head))
    }

    /// Returns the next piece of the body. The error is the clause of a [`RequestFault`].
    pub fn piece(&mut self) -> Result<BodyPiece, &'static str> {
        loop {
            let next = match self.next {
                BodyPart::Nothing | BodyPart::Counted(0) => return Ok(BodyPiece::End),
                BodyPart::Counted(left) => return Ok(self.take_data(left, BodyPart::Counted)),
                BodyPart::ChunkLine => self.take_chunk_line()?,
                BodyPart::ChunkData(0) => Some(BodyPart::ChunkEnd),
                BodyPart::ChunkData(left) => return Ok(self.take_data(left, BodyPart::ChunkData)),
                BodyPart::ChunkEnd => self.take_line_break(BAD_CHUNK)?.then_some(BodyPart::ChunkLine),
                // A trailer would be a header that the gate never checked.
                BodyPart::LastLine => {
                    self.take_line_break("it has headers after its body")?.then_some(BodyPart::Nothing)
                }
            };
            let Some(next) = next else { return Ok(BodyPiece::Incomplete) };
            self.next = next;
        }
    }

    fn take_data(&mut self, left: u64, part: fn(u64) -> BodyPart) -> BodyPiece {
        let count = self.unread.len().min(left.try_into().unwrap_or(usize::MAX));
        self.next = part(left - count as u64);
        if count == 0 { BodyPiece::Incomplete } else { BodyPiece::Data(self.unread.split_to(count).freeze()) }
    }

    fn take_chunk_line(&mut self) -> Result<Option<BodyPart>, &'static str> {
        let Some(end) = self.unread.iter().take(MAX_CHUNK_LINE_BYTES).position(|byte| *byte == b'\n') else {
            return if self.unread.len() < MAX_CHUNK_LINE_BYTES { Ok(None) } else { Err(BAD_CHUNK) };
        };
        let line = self.unread.split_to(end + 1);
        // httparse would read a line with no digits as the last chunk.
        match httparse::parse_chunk_size(&line) {
            _ if !line.first().is_some_and(u8::is_ascii_hexdigit) => Err(BAD_CHUNK),
            Ok(httparse::Status::Complete((_, 0))) => Ok(Some(BodyPart::LastLine)),
            Ok(httparse::Status::Complete((_, size))) => Ok(Some(BodyPart::ChunkData(size))),
            Ok(httparse::Status::Partial) | Err(_) => Err(BAD_CHUNK),
        }
    }

    /// Returns false if more bytes must arrive first, and fails with `otherwise` if no line break comes next.
    fn take_line_break(&mut self, otherwise: &'static str) -> Result<bool, &'static str> {
        if self.unread.len() < 2 {
            return Ok(false);
        }
        if *self.unread.split_to(2) == *b"\r\n" { Ok(true) } else { Err(otherwise) }
    }
}
