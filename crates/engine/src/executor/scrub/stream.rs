//! Removes secrets from a body that is passed on while it arrives.

use std::ops::Range;

use bytes::Bytes;
use trainstop_core::values::secret_search::SecretSearch;

use super::REDACTION;

/// Overwrites each secret in a stream with as many bytes of `[secret]****…`, so that the stream keeps its length. The
/// output does not depend on how the stream is cut into chunks.
pub(in crate::executor) struct StreamScrubber {
    search: SecretSearch,
    /// The last word of the stream so far, which the next chunk could turn into a secret. It is at most about 56 times
    /// as long as the longest secret.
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
        let ready = text.len() - self.search.open_tail_bytes(&text);
        self.release(text, ready)
    }

    /// Returns the bytes that were held back. Call this when the stream has ended, but not if it was cut short, because
    /// those bytes could then be most of a secret.
    pub fn finish(mut self) -> Bytes {
        self.release(self.held.clone(), self.held.len())
    }

    /// Returns the first `ready` bytes of `text` with their secrets overwritten, and holds back the rest.
    fn release(&mut self, mut text: Bytes, ready: usize) -> Bytes {
        let found = self.search.find(&text, ready);
        self.held = Bytes::copy_from_slice(&text.split_off(ready));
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
