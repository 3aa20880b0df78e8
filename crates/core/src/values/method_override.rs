//! Finds the field, usually `_method`, with which web frameworks let a request stand for another method.
//!
//! Frameworks look for the field in the query, in a form, in a multipart body and in JSON. They also forgive many
//! spellings of its name. The search reads a body piece by piece, so a body of any size needs the same small memory.

/// The field's names, in lower case. PHP reads a dot in a name as an underscore. Some APIs have `httpmethod`.
const OVERRIDE_NAMES: [&[u8]; 4] = [b"_method", b".method", b"_httpmethod", b"$httpmethod"];
/// The number of bytes that are kept of a name or of a header's word. It is more than any that is searched for.
const MAX_WORD_BYTES: usize = 24;

/// Searches one body for the field, in each way in which a server could read that body.
pub struct MethodOverrideScanner {
    form: Option<FormNames>,
    multipart: Option<PartNames>,
    json: Option<JsonNames>,
    is_found: bool,
}

/// A field's name as it arrives, without its escapes and without what some server would ignore.
#[derive(Default)]
struct LenientName {
    kept: Vec<u8>,
    /// The start of an escape, which is either `%XX` or `\uXXXX`.
    escape: Vec<u8>,
    /// True once the rest no longer matters, as in `_method[0]`.
    is_closed: bool,
}

/// Reads the names in a form or a query. Some servers also split these at each semicolon.
#[derive(Default)]
struct FormNames {
    name: LenientName,
    is_in_value: bool,
}

/// Reads the names in the headers of a multipart body's parts. It needs no boundary, since servers differ about those.
#[derive(Default)]
struct PartNames {
    /// The latest word, in lower case.
    word: Vec<u8>,
    /// True between the start of a header that can name a part, and the next empty line.
    is_in_headers: bool,
    /// The last four bytes.
    latest: [u8; 4],
    name: Option<LenientName>,
}

/// Reads the names of a JSON object's own fields. It does not require the JSON to be valid.
#[derive(Default)]
struct JsonNames {
    name: LenientName,
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
    /// True if the body is declared as JSON, or has started as an object does.
    is_json: bool,
}

/// Returns whether a query has the field.
pub fn query_overrides_method(query: &str) -> bool {
    let mut names = FormNames::default();
    query.bytes().any(|byte| names.push(byte))
}

impl MethodOverrideScanner {
    /// `content_type` is the request's whole `Content-Type` header, or is empty if there is none.
    pub fn new(method: &str, content_type: &str) -> Self {
        let content_type = content_type.to_ascii_lowercase();
        let is_multipart = content_type.contains("multipart/");
        // Rack reads a POST that has no type as a form, and so it does a multipart body that has no boundary.
        let is_form = content_type.contains("urlencoded")
            || method == "POST" && content_type.split([';', ',']).next().is_none_or(|it| it.trim().is_empty())
            || is_multipart && !content_type.split("boundary=").nth(1).is_some_and(starts_as_boundary);
        Self {
            form: is_form.then(FormNames::default),
            multipart: is_multipart.then(PartNames::default),
            json: Some(JsonNames { is_json: content_type.contains("json"), ..JsonNames::default() }),
            is_found: false,
        }
    }

    pub fn push(&mut self, piece: &[u8]) {
        if let Some(names) = &mut self.form {
            self.is_found |= piece.iter().any(|byte| names.push(*byte));
        }
        if let Some(names) = &mut self.multipart {
            self.is_found |= piece.iter().any(|byte| names.push(*byte));
        }
        self.json.take_if(|names| !names.could_be_json(piece));
        if let Some(names) = &mut self.json {
            self.is_found |= piece.iter().any(|byte| names.push(*byte));
        }
    }

    /// Returns whether the body so far has the field.
    pub fn is_found(&self) -> bool {
        self.is_found
    }
}

impl LenientName {
    fn push(&mut self, byte: u8) {
        if self.is_closed {
            return;
        }
        let is_digit = byte.is_ascii_hexdigit();
        match self.escape.as_slice() {
            [b'\\'] if byte == b'u' => self.escape.push(byte),
            [b'%'] | [b'\\', b'u', ..] if is_digit && self.escape.len() < b"\\u005".len() => self.escape.push(byte),
            [b'%', high] | [b'\\', b'u', b'0', b'0', high] if is_digit => {
                let decoded = hex::decode([*high, byte]).unwrap_or_default();
                self.escape.clear();
                decoded.into_iter().for_each(|byte| self.keep(byte));
            }
            [] | [b'\\'] if byte == b'%' || byte == b'\\' => self.escape = vec![byte],
            [] | [b'\\'] => {
                self.escape.clear();
                self.keep(byte);
            }
            // A broken escape, or one for a character that is not ASCII, is in none of the names.
            _ => {
                self.keep(b'%');
                self.is_closed = true;
            }
        }
    }

    fn keep(&mut self, byte: u8) {
        match byte {
            b'[' | b'\0' => self.is_closed = !self.kept.is_empty(),
            b']' | b'+' | b'"' | b'\'' | b'\x0b' => {}
            _ if byte.is_ascii_whitespace() => {}
            _ => {
                self.kept.push(byte.to_ascii_lowercase());
                self.is_closed = self.kept.len() == MAX_WORD_BYTES;
            }
        }
    }

    fn is_override(&self) -> bool {
        OVERRIDE_NAMES.contains(&self.kept.as_slice())
    }
}

impl FormNames {
    /// Takes the next byte, and returns true if it ends the name of the field.
    fn push(&mut self, byte: u8) -> bool {
        match byte {
            b'&' | b';' => *self = Self::default(),
            _ if self.is_in_value => {}
            b'=' => {
                self.is_in_value = true;
                return self.name.is_override();
            }
            _ => self.name.push(byte),
        }
        false
    }
}

impl PartNames {
    /// Takes the next byte, and returns true if the name of a part is then that of the field.
    fn push(&mut self, byte: u8) -> bool {
        let [_, first, second, third] = self.latest;
        self.latest = [first, second, third, byte];
        let is_in_word = byte.is_ascii_alphanumeric() || b"-_*".contains(&byte);
        let mut is_found = false;
        if let Some(name) = &mut self.name {
            is_found = !is_in_word && !b".%\\".contains(&byte) && name.is_override();
            // In `name*=UTF-8''a`, the name comes after the second apostrophe.
            if byte == b'\'' { *name = LenientName::default() } else { name.push(byte) }
        }
        match (byte, self.word.as_slice()) {
            _ if self.latest == *b"\r\n\r\n" => *self = Self::default(),
            (b':', word) if word.ends_with(b"content-disposition") => self.is_in_headers = true,
            // Rack names a part after this header if it has no other name.
            (b':', word) if word.ends_with(b"content-id") => {
                self.is_in_headers = true;
                self.name = Some(LenientName::default());
            }
            (b'=', b"name" | b"name*") if self.is_in_headers => self.name = Some(LenientName::default()),
            _ => {}
        }
        if is_in_word {
            if self.word.len() == MAX_WORD_BYTES {
                self.word.remove(0);
            }
            self.word.push(byte.to_ascii_lowercase());
        } else if byte != b' ' && byte != b'\t' {
            self.word.clear();
        }
        is_found
    }
}

impl JsonNames {
    /// Returns false once the start of the body has shown that it is no object. A byte order mark shows nothing.
    fn could_be_json(&mut self, piece: &[u8]) -> bool {
        let first = piece.iter().find(|byte| byte.is_ascii_graphic());
        self.is_json |= first == Some(&b'{');
        self.is_json || first.is_none()
    }

    /// Takes the next byte, and returns true if it is the colon after the name of the field.
    fn push(&mut self, byte: u8) -> bool {
        match byte {
            // Without these bytes, JSON in UTF-16 reads as it does in UTF-8.
            b'\0' => {}
            b'"' if !self.is_in_string => {
                self.is_in_string = true;
                self.name = LenientName { is_closed: self.depth != 1, ..LenientName::default() };
            }
            b'"' if !self.is_escaped => self.is_in_string = false,
            _ if self.is_in_string => {
                self.is_escaped = byte == b'\\' && !self.is_escaped;
                self.name.push(byte);
            }
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            b':' => return self.depth == 1 && self.name.is_override(),
            _ => {}
        }
        false
    }
}

fn starts_as_boundary(text: &str) -> bool {
    text.strip_prefix('"').unwrap_or(text).starts_with(|first| !"\";,".contains(first))
}
