//! Removes secrets from a body that is passed on while it arrives.

use std::ops::Range;

use bytes::Bytes;
use trainstop_core::values::secret_search::SecretSearch;

use super::REDACTION;

/// The most zeros that come between two letters of a text, which is the number in UTF-32.
const MAX_PADDING_BYTES: usize = 3;

/// Overwrites each secret in a stream with as many bytes of `[secret]****…`, so that the stream keeps its length. The
/// output does not depend on how the stream is cut into chunks.
///
/// The zeros with which UTF-16 and UTF-32 pad a letter are skipped in the search, and stay in the output. So a secret is
/// found in those encodings too, whatever the stream claims to be in.
pub(in crate::executor) struct StreamScrubber {
    search: SecretSearch,
    /// The last word of the stream so far, which the next chunk could turn into a secret. It is at most about 56 times
    /// as long as the longest secret, not counting its padding.
    held: Bytes,
    /// The number of bytes at the start of `held` that belong to a secret whose start has been passed on.
    owed_bytes: usize,
    /// The number of bytes of the latest secret that have been overwritten.
    overwritten_bytes: usize,
}

impl StreamScrubber {
    pub(super) fn new(search: SecretSearch) -> Self {
        Self { search, held: Bytes::new(), owed_bytes: 0, overwritten_bytes: 0 }
    }

    /// Takes the next chunk, and returns the bytes that can be passed on now, which may be none. Nothing is held back
    /// from a chunk that ends a line.
    pub fn push(&mut self, chunk: Bytes) -> Bytes {
        let text = if self.held.is_empty() { chunk } else { [&*self.held, &*chunk].concat().into() };
        self.release(text, false)
    }

    /// Returns the bytes that were held back. Call this when the stream has ended, but not if it was cut short, because
    /// those bytes could then be most of a secret.
    pub fn finish(mut self) -> Bytes {
        self.release(self.held.clone(), true)
    }

    /// Returns what is ready of `text` with its secrets overwritten, and holds back the rest.
    fn release(&mut self, text: Bytes, is_last: bool) -> Bytes {
        let output = if text.contains(&0) {
            let scrubbed = self.scrub(without_padding(&text).map(|(_, byte)| byte).collect(), is_last);
            let end = without_padding(&text).nth(scrubbed.len()).map_or(text.len(), |(offset, _)| offset);
            let mut padded = Vec::from(text.slice(..end));
            for ((offset, _), byte) in without_padding(&text).zip(scrubbed) {
                if let Some(place) = padded.get_mut(offset) {
                    *place = byte;
                }
            }
            padded.into()
        } else {
            self.scrub(text.clone(), is_last)
        };
        self.held = Bytes::copy_from_slice(text.get(output.len()..).unwrap_or_default());
        output
    }

    /// Returns `text` with its secrets overwritten, and without a last word that the next chunk could continue.
    fn scrub(&mut self, mut text: Bytes, is_last: bool) -> Bytes {
        let ready = text.len() - if is_last { 0 } else { self.search.open_tail_bytes(&text) };
        let found = self.search.find(&text, ready);
        text.truncate(ready);
        if found.is_empty() && self.owed_bytes == 0 {
            return text;
        }
        let (mut output, mut end) = (Vec::from(text), self.owed_bytes);
        self.overwrite(&mut output, 0..end);
        for secret in found {
            if secret.start >= end {
                self.overwritten_bytes = 0;
            }
            self.overwrite(&mut output, secret.start.max(end)..secret.end);
            end = end.max(secret.end);
        }
        self.owed_bytes = end.saturating_sub(ready);
        output.into()
    }

    /// Continues the replacement of the latest secret, over the part of `range` that lies within `output`.
    fn overwrite(&mut self, output: &mut [u8], range: Range<usize>) {
        let end = range.end.min(output.len());
        for byte in output.get_mut(range.start..end).unwrap_or_default() {
            *byte = REDACTION.as_bytes().get(self.overwritten_bytes).copied().unwrap_or(b'*');
            self.overwritten_bytes = self.overwritten_bytes.saturating_add(1);
        }
    }
}

/// Returns each byte with its offset, except for the few zeros that follow another byte.
fn without_padding(text: &[u8]) -> impl Iterator<Item = (usize, u8)> {
    let mut zeros = MAX_PADDING_BYTES;
    text.iter().copied().enumerate().filter(move |(_, byte)| {
        zeros = if *byte == 0 { zeros + 1 } else { 0 };
        zeros == 0 || zeros > MAX_PADDING_BYTES
    })
}
