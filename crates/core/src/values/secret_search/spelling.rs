//! Recognizes a text whose characters may each be plain, escaped as in JSON, or escaped as in a URL.

/// The most backslashes that are recognized before one escaped character. Each level of JSON inside JSON doubles their
/// number.
const MAX_BACKSLASHES: usize = 16;
/// The most bytes that one byte of a secret can take when it is escaped, as in `\\\\u0041`.
pub(super) const MAX_ESCAPED_BYTES: usize = MAX_BACKSLASHES + "u0041".len();

/// Returns the length of the longest spelling of `form` with which `text` starts. Text such as `%25` can be read in two
/// ways, so `ends` is used to keep the offset at which each reading has arrived.
pub(super) fn spelled_length(form: &str, text: &[u8], ends: &mut Vec<usize>) -> Option<usize> {
    ends.clear();
    ends.push(0);
    for character in form.chars() {
        let readings = ends.len();
        for reading in 0..readings {
            let end = *ends.get(reading)?;
            for_each_spelling(character, text.get(end..)?, |length| {
                if !ends.iter().skip(readings).any(|known| *known == end + length) {
                    ends.push(end + length);
                }
            });
        }
        if ends.len() == readings {
            return None;
        }
        ends.drain(..readings);
    }
    ends.iter().copied().max()
}

/// Calls `found` with the length of each spelling of `character` (plain, JSON or URL) with which `text` starts.
fn for_each_spelling(character: char, text: &[u8], mut found: impl FnMut(usize)) {
    let mut buffer = [0; 4];
    let plain = character.encode_utf8(&mut buffer).as_bytes();
    let mut found_before = |rest: Option<&[u8]>| {
        if let Some(rest) = rest {
            found(text.len() - rest.len());
        }
    };
    found_before(strip_bytes(text, plain));
    if let Some(escaped) = strip_backslashes(text) {
        found_before(match plain {
            [byte] => strip_bytes(escaped, &[escape_letter(*byte)]),
            _ => strip_bytes(escaped, plain),
        });
        found_before(character.encode_utf16(&mut [0; 2]).iter().try_fold(text, |rest, unit| {
            let [high, low] = unit.to_be_bytes();
            strip_hex(strip_hex(strip_bytes(strip_backslashes(rest)?, b"u")?, high)?, low)
        }));
    } else if let [b'%', digits @ ..] = text {
        found_before(plain.iter().try_fold(text, |rest, byte| strip_hex(strip_bytes(rest, b"%")?, *byte)));
        // Old programs write a character of Latin-1 as one byte.
        found_before(u8::try_from(character).ok().and_then(|byte| strip_hex(digits, byte)));
    }
}

fn strip_bytes<'a>(text: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    // Comparing the first byte saves a call of `memcmp` nearly every time.
    if text.first() == prefix.first() { text.strip_prefix(prefix) } else { None }
}

/// Returns the text after the backslashes with which it starts, or `None` if it starts with none.
pub(super) fn strip_backslashes(text: &[u8]) -> Option<&[u8]> {
    let count = text.iter().take(MAX_BACKSLASHES).take_while(|byte| **byte == b'\\').count();
    text.get(count..).filter(|_| count > 0)
}

fn strip_hex(text: &[u8], byte: u8) -> Option<&[u8]> {
    let ([high, low], rest) = text.split_first_chunk()?;
    ([high.to_ascii_lowercase(), low.to_ascii_lowercase()] == hex_digits(byte)).then_some(rest)
}

pub(super) fn hex_digits(byte: u8) -> [u8; 2] {
    let digit = |value| if value < 10 { b'0' + value } else { b'a' + value - 10 };
    [digit(byte >> 4), digit(byte & 0xf)]
}

/// Returns the byte that stands for `byte` after a backslash.
pub(super) fn escape_letter(byte: u8) -> u8 {
    match byte {
        b'\n' => b'n',
        b'\r' => b'r',
        b'\t' => b't',
        other => other,
    }
}
