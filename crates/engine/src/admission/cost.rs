//! Estimates, without parsing, how much memory it takes to handle some JSON. A parsed value can be a hundred times as
//! large as its text.

use trainstop_core::Action;
use trainstop_core::base::json::sum_outside_strings;

/// The number of copies of a call's text that are made as it is received, parsed, canonicalized, encrypted, sent and
/// returned.
pub(super) const TEXT_COPIES: usize = 8;
/// The number of copies of a stored payload that are made as it is decrypted and written into a response.
const SHOWN_COPIES: usize = 3;
/// The number of additional bytes that each byte of JSON text can need when it is rendered on a web page.
const PAGE_TEXT_COPIES: usize = 56;
/// The factor by which the memory for parsed JSON grows when the JSON is rendered on a web page.
const PAGE_TREES: usize = 4;
// These sizes are the bytes that `serde_json` allocates, including the spare capacity of a collection that has just
// grown.
const LIST_BYTES: usize = 288;
const OBJECT_BYTES: usize = 272;
const FIELD_BYTES: usize = 128;
const ITEM_BYTES: usize = 112;

/// An estimate of the memory that some JSON needs, from the arrival of the request until the response.
#[derive(Clone, Copy, Default)]
pub struct MemoryCost {
    /// The length in bytes of the JSON text that is checked and sent.
    pub(super) text: usize,
    /// The number of bytes that the JSON takes once it is parsed.
    pub(super) parsed: usize,
    /// The number of additional bytes, which are neither parsed nor copied.
    pub(super) other: usize,
}

impl MemoryCost {
    /// Estimates the cost of a JSON text. The bytes need not be valid JSON.
    pub fn of_json(json: &[u8]) -> Self {
        Self { text: json.len(), parsed: parsed_bytes(json), other: 0 }
    }

    pub fn of_bytes(bytes: usize) -> Self {
        Self { other: bytes, ..Self::default() }
    }

    /// Estimates the cost of loading a stored action, whose arguments may be parsed, checked and sent again.
    pub(crate) fn of_action(action: &Action) -> Self {
        let output = action.output.as_ref().map_or(0, |output| output.as_str().len());
        Self::of_json(action.call.arguments.as_str().as_bytes())
            + Self::of_bytes(SHOWN_COPIES * (output + action.preview_bytes()))
    }

    /// Estimates the cost of listing actions. Only their text is counted, because a list never parses a large payload.
    pub(crate) fn of_list(actions: &[Action]) -> Self {
        Self::of_bytes(SHOWN_COPIES * actions.iter().map(Action::payload_bytes).sum::<usize>())
    }

    /// Returns the cost of showing the same JSON on a web page, where every value and every invisible character gets
    /// its own markup.
    pub(crate) fn on_page(self) -> Self {
        Self { parsed: PAGE_TREES * self.parsed, other: self.other + PAGE_TEXT_COPIES * self.text, ..self }
    }

    /// Returns the total number of bytes in the worst case. The parsed value counts twice, because a rule that reads it
    /// makes a second copy, and so does a call that repeats a stored call.
    pub(super) fn worst_case_bytes(self) -> usize {
        TEXT_COPIES * self.text + 2 * self.parsed + self.other
    }
}

impl std::ops::Add for MemoryCost {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        Self { text: self.text + more.text, parsed: self.parsed + more.parsed, other: self.other + more.other }
    }
}

fn parsed_bytes(json: &[u8]) -> usize {
    sum_outside_strings(json, |byte| match byte {
        b'[' => LIST_BYTES,
        b'{' => OBJECT_BYTES,
        b':' => FIELD_BYTES,
        b',' => ITEM_BYTES,
        _ => 0,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn punctuation_costs_nothing_more_inside_a_string() {
        assert_eq!(parsed_bytes(br#""[{,:\"[\\""#), 0);
        assert_eq!(parsed_bytes(br#"["\\",{"a":0}]"#), LIST_BYTES + ITEM_BYTES + OBJECT_BYTES + FIELD_BYTES);
    }
}
