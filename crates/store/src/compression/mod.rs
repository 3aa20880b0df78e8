//! Compresses what the store writes. Most of a small record is the names of its fields, so the compressor starts from a
//! dictionary that holds those names.
//!
//! The dictionaries are part of the store's format. Never change one: add another, under a new first byte.

use std::borrow::Cow;

use lz4_flex::block::{compress_prepend_size_with_dict, decompress_size_prepended_with_dict, uncompressed_size};

/// The lengths of text that are worth compressing. A longer text would be held in memory twice.
const WORTHWHILE_BYTES: std::ops::Range<usize> = 96..256 << 10;
/// LZ4 never shrinks a text by more than this factor, so a larger stated size shows that the bytes are damaged.
const MAX_RATIO: usize = 255;

/// The text from which the compressor starts.
#[derive(Clone, Copy)]
pub(crate) enum Dictionary {
    Actions = 1,
    Entries = 2,
    Events = 3,
    /// The dictionaries of actions and of entries together.
    Changes = 4,
}

impl Dictionary {
    fn text(self) -> &'static [u8] {
        let text = match self {
            Self::Actions => include_str!("actions.txt"),
            Self::Entries => include_str!("entries.txt"),
            Self::Events => include_str!("events.txt"),
            Self::Changes => {
                concat!(include_str!("entries.txt"), include_str!("actions.txt"))
            }
        };
        text.as_bytes()
    }
}

/// Compresses JSON text, or returns it unchanged if that would gain nothing. Compressed bytes start with the number of
/// their dictionary, with which no JSON starts.
pub(crate) fn compress(json: Vec<u8>, dictionary: Dictionary) -> Vec<u8> {
    if !WORTHWHILE_BYTES.contains(&json.len()) {
        return json;
    }
    let mut compressed = compress_prepend_size_with_dict(&json, dictionary.text());
    compressed.insert(0, dictionary as u8);
    if compressed.len() < json.len() { compressed } else { json }
}

/// Reverses [`compress`]. Returns `None` if the bytes are damaged.
pub(crate) fn decompress(stored: &[u8]) -> Option<Cow<'_, [u8]>> {
    let dictionaries = [Dictionary::Actions, Dictionary::Entries, Dictionary::Events, Dictionary::Changes];
    let Some(dictionary) = dictionaries.into_iter().find(|it| stored.first() == Some(&(*it as u8))) else {
        return Some(stored.into());
    };
    let compressed = stored.get(1..)?;
    uncompressed_size(compressed).ok().filter(|(size, _)| *size <= MAX_RATIO * compressed.len())?;
    decompress_size_prepended_with_dict(compressed, dictionary.text()).ok().map(Cow::Owned)
}

#[cfg(test)]
mod tests {
    use trainstop_core::Digest;

    use super::*;

    #[test]
    fn the_dictionaries_are_those_that_stores_were_written_with() {
        let all =
            Digest::of_parts([Dictionary::Actions, Dictionary::Entries, Dictionary::Events].map(Dictionary::text));
        assert_eq!(all.to_string(), "2c74eb4a823281ac24b468b36ba226bcd420651179232762186358c9de7ff6d1");
    }

    #[test]
    fn a_text_of_any_length_comes_back_and_damage_is_noticed() {
        for length in [0, 10, 1000, 300_000] {
            let json = format!("\"{}\"", "a".repeat(length)).into_bytes();
            let stored = compress(json.clone(), Dictionary::Entries);
            assert_eq!((decompress(&stored).unwrap().to_vec(), stored.len() < json.len()), (json, length == 1000));
        }
        assert_eq!(decompress(&[Dictionary::Events as u8, 0xff, 0xff, 0xff, 0xff, 0]), None);
    }
}
