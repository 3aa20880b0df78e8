//! Finds known secrets in bytes, whether they are plain, in base64, or escaped as in JSON or a URL.
//!
//! A search needs no compilation, because some credentials are new for every request. It is fast because it skips
//! ahead. A match starts with a window of bytes in which every two neighbours are a pair that some spelling of a secret
//! contains. One pair that no spelling contains therefore rules out every window that it lies in.

mod spelling;

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use secrecy::{ExposeSecret, SecretString};

use self::spelling::{MAX_ESCAPED_BYTES, escape_letter, hex_digits, spelled_length, strip_backslashes};

const MAX_WINDOW_BYTES: usize = 16;
/// The length of the shortest piece of base64 that is searched for. A shorter piece would match ordinary text.
const MIN_BASE64_PIECE_BYTES: usize = 8;
/// The bytes, besides letters and digits, of which tokens, base64 and escapes are commonly made.
const TOKEN_PUNCTUATION: &[u8] = b"-_.~+/=\\%";

/// A set of secrets to search for.
#[derive(Clone, Default)]
pub struct SecretSearch {
    /// Each secret, and each way in which it can appear in base64.
    forms: Vec<SecretString>,
    pairs: BytePairs,
    /// The first byte of each form, both doubled and as two hexadecimal digits.
    starts: BytePairs,
    /// The number of bytes at the start of any match whose pairs are all in `pairs`. It is at least 1.
    window_bytes: usize,
    /// The bytes of the secrets that are not letters, digits or `TOKEN_PUNCTUATION`.
    unusual_bytes: Vec<u8>,
}

/// A set of pairs of bytes that ignores case. It may also claim to contain a pair that was never inserted.
#[derive(Clone)]
struct BytePairs {
    rows: [u64; 64],
}

impl SecretSearch {
    /// Adds a secret. It is found as it is, in base64 by itself, and anywhere inside a longer base64 text. Each
    /// character of those forms may also be escaped.
    pub fn add(&mut self, secret: &SecretString) {
        let plain = secret.expose_secret();
        if !self.add_form(plain) {
            return;
        }
        self.unusual_bytes.extend(plain.bytes().filter(|byte| !is_token_byte(*byte)));
        self.unusual_bytes.sort_unstable();
        self.unusual_bytes.dedup();
        for alphabet in [&STANDARD_NO_PAD, &URL_SAFE_NO_PAD] {
            self.add_form(&alphabet.encode(plain));
            for offset in 0..3 {
                // A character of base64 holds six bits. Those at the two ends also hold bits of the neighbouring bytes.
                let shifted = [&"\0".repeat(offset), plain].concat();
                let own_characters = (offset * 8).div_ceil(6)..shifted.len() * 8 / 6;
                let encoded = alphabet.encode(shifted);
                if let Some(piece) = encoded.get(own_characters).filter(|piece| piece.len() >= MIN_BASE64_PIECE_BYTES) {
                    self.add_form(piece);
                }
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.forms.is_empty()
    }

    /// Returns where the secrets are in `text`, in order, with overlapping matches joined. Only matches that start
    /// before the offset `limit` are returned. In UTF-8 text, a match consists of whole characters.
    pub fn find(&self, text: &[u8], limit: usize) -> Vec<Range<usize>> {
        let mut found = Vec::<Range<usize>>::new();
        if self.is_empty() {
            return found;
        }
        let mut ends = Vec::new();
        // The pairs that start between `start` and `checked` are known to be in the set.
        let (mut start, mut checked) = (0, 0);
        while start < limit {
            let from = checked.max(start);
            let Some(unchecked) = text.get(from..start + self.window_bytes) else { break };
            checked = start + self.window_bytes - 1;
            if let Some(unknown) = self.pairs.last_unknown_in(unchecked) {
                start = from + unknown + 1;
                continue;
            }
            let rest = text.get(start..).unwrap_or_default();
            if self.could_start(rest)
                && let Some(length) =
                    self.forms.iter().filter_map(|form| spelled_length(form.expose_secret(), rest, &mut ends)).max()
            {
                match found.last_mut() {
                    Some(last) if start < last.end => last.end = last.end.max(start + length),
                    _ => found.push(start..start + length),
                }
            }
            start += 1;
        }
        found
    }

    /// Returns the number of bytes at the end of `text` in which a match could start that later bytes would complete.
    ///
    /// This is the last word of the text, whether or not a secret starts that way. Otherwise someone who chooses the
    /// text, and sees how much of it is held back, could guess a secret one character at a time.
    pub fn open_tail_bytes(&self, text: &[u8]) -> usize {
        let Some(longest) = self.forms.iter().map(|form| form.expose_secret().len()).max() else { return 0 };
        let last_bytes = text.iter().rev().take((longest * MAX_ESCAPED_BYTES).next_power_of_two());
        last_bytes.take_while(|byte| is_token_byte(**byte) || self.unusual_bytes.contains(byte)).count()
    }

    /// Returns false if the first character of `text`, however it is read, is not the first character of any form.
    fn could_start(&self, text: &[u8]) -> bool {
        let is_start = |byte| self.starts.contains(byte, byte);
        match (text, strip_backslashes(text)) {
            // A short window means that a form may start with a character that is not ASCII.
            _ if self.window_bytes == 1 => true,
            ([first, ..], _) if is_start(*first) => true,
            ([b'%', high, low, ..], _) => self.starts.contains(*high, *low),
            (_, Some([b'u', b'0', b'0', high, low, ..])) if self.starts.contains(*high, *low) => true,
            (_, Some([letter, ..])) => is_start(*letter),
            _ => false,
        }
    }

    /// Adds one form of a secret, and returns whether it was new.
    fn add_form(&mut self, form: &str) -> bool {
        let is_new = self.forms.iter().all(|known| known.expose_secret() != form);
        let Some(first) = form.bytes().next().filter(|_| is_new) else { return false };
        for [left, right] in [[first; 2], [escape_letter(first); 2], hex_digits(first)] {
            self.starts.insert(left, right);
        }
        let (mut length, mut previous) = (0, None);
        for byte in form.bytes().take(MAX_WINDOW_BYTES).take_while(u8::is_ascii) {
            self.pairs.insert_spellings(previous, byte);
            previous = Some(byte);
            length += 1;
        }
        self.window_bytes = if self.is_empty() { length } else { self.window_bytes.min(length) }.max(1);
        self.forms.push(form.into());
        true
    }
}

impl BytePairs {
    /// Inserts the pairs inside each spelling of an ASCII `byte`, and those that join it to the byte before it.
    fn insert_spellings(&mut self, previous: Option<u8>, byte: u8) {
        let [high, low] = hex_digits(byte);
        let inside = [b"\\\\", &[b'\\', escape_letter(byte)], b"\\u", b"u0", b"00", &[b'0', high], &[b'%', high]];
        for [first, second] in inside {
            self.insert(*first, *second);
        }
        self.insert(high, low);
        let Some(previous) = previous else { return };
        let [_, previous_low] = hex_digits(previous);
        for last in [previous, escape_letter(previous), previous_low] {
            for first in [byte, b'\\', b'%'] {
                self.insert(last, first);
            }
        }
    }

    fn insert(&mut self, first: u8, second: u8) {
        if let Some(row) = self.rows.get_mut(six_bits(first)) {
            *row |= 1 << six_bits(second);
        }
    }

    fn contains(&self, first: u8, second: u8) -> bool {
        self.rows.get(six_bits(first)).is_some_and(|row| row >> six_bits(second) & 1 == 1)
    }

    /// Returns the offset of the last pair of neighbours in `bytes` that is not in the set.
    fn last_unknown_in(&self, mut bytes: &[u8]) -> Option<usize> {
        while let [before @ .., second] = bytes
            && let [earlier @ .., first] = before
        {
            if !self.contains(*first, *second) {
                return Some(earlier.len());
            }
            bytes = before;
        }
        None
    }
}

impl Default for BytePairs {
    fn default() -> Self {
        Self { rows: [0; 64] }
    }
}

/// Reduces a byte to a number below 64, which is the same for both cases of a letter.
fn six_bits(byte: u8) -> usize {
    usize::from(byte & 0x1f | (byte & 0x40) >> 1)
}

fn is_token_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || TOKEN_PUNCTUATION.contains(&byte)
}
