//! Parses and edits git's config files, by the grammar in `git help config`. Includes are not followed.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::ops::Range;
use std::str::CharIndices;

/// One `name = value` of a config file.
#[derive(Clone, Debug)]
pub(super) struct GitSetting {
    /// The key as git lists it, with the section and the name in lower case.
    pub key: String,
    /// A name that stands alone has the value `true`.
    pub value: String,
    /// Where the setting is in the text, from its name to the end of its last line.
    place: Range<usize>,
}

/// The values of each key, in their order in the file.
pub(super) type SettingValues = BTreeMap<String, Vec<String>>;

struct ConfigReader<'a> {
    letters: Peekable<CharIndices<'a>>,
    length: usize,
}

impl GitSetting {
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.key == other.key && self.value == other.value
    }
}

/// Returns the settings in a config file, or `None` if git would refuse the file.
pub(super) fn parse(text: &str) -> Option<Vec<GitSetting>> {
    if text.contains('\0') {
        return None;
    }
    let mut reader = ConfigReader { letters: text.char_indices().peekable(), length: text.len() };
    reader.letters.next_if(|(_, letter)| *letter == '\u{feff}');
    let (mut settings, mut section) = (Vec::new(), String::new());
    while reader.position() < text.len() {
        let start = reader.position();
        match reader.next() {
            ' ' | '\t' | '\r' | '\n' => {}
            '#' | ';' => reader.skip_line(),
            '[' => section = reader.section()? + ".",
            first if first.is_ascii_alphabetic() => {
                let (name, value) = reader.setting(first)?;
                settings.push(GitSetting { key: format!("{section}{name}"), value, place: start..reader.position() });
            }
            _ => return None,
        }
    }
    Some(settings)
}

pub(super) fn values_by_key(settings: &[GitSetting]) -> SettingValues {
    let mut values = SettingValues::new();
    for setting in settings {
        values.entry(setting.key.clone()).or_default().push(setting.value.clone());
    }
    values
}

/// Returns the value that counts for a key, which is the last.
pub(super) fn value_of<'a>(settings: &'a [GitSetting], key: &str) -> Option<&'a str> {
    settings.iter().rfind(|setting| setting.key == key).map(|setting| setting.value.as_str())
}

/// Returns a config file that holds the given keys and values, in that order.
pub(super) fn write<'a>(settings: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let (mut text, mut current) = (String::new(), "");
    for (key, value) in settings {
        let Some((section, name)) = key.rsplit_once('.') else { continue };
        if section != current {
            text += &header(section);
            current = section;
        }
        text += &line(name, value);
    }
    text
}

/// Returns the text without the settings that are picked. Comments and all else stay as they are.
pub(super) fn without(text: &str, is_picked: impl Fn(&GitSetting) -> bool) -> Option<String> {
    let mut edited = text.to_owned();
    for setting in parse(text)?.iter().rev().filter(|setting| is_picked(setting)) {
        let before = text.get(..setting.place.start)?.trim_end_matches([' ', '\t']);
        // A setting may share its line with the section's header, which must keep the end of that line.
        edited.replace_range(before.len()..setting.place.end, if before.ends_with('\n') { "" } else { "\n" });
    }
    Some(edited)
}

/// Returns the text with `key` set to exactly these values.
pub(super) fn with_values(text: &str, key: &str, values: &[String]) -> Option<String> {
    let (section, name) = key.rsplit_once('.')?;
    let mut edited = without(text, |setting| setting.key == key)?;
    if !edited.is_empty() && !edited.ends_with('\n') {
        edited.push('\n');
    }
    let lines = String::from_iter(values.iter().map(|value| line(name, value)));
    let is_neighbour = |setting: &&GitSetting| setting.key.rsplit_once('.').is_some_and(|(its, _)| its == section);
    match parse(&edited)?.iter().rfind(is_neighbour) {
        Some(last) => edited.insert_str(last.place.end, &lines),
        None if edited.ends_with(&header(section)) && values.is_empty() => {
            edited.truncate(edited.len() - header(section).len());
        }
        None if values.is_empty() || edited.ends_with(&header(section)) => edited += &lines,
        None => edited += &(header(section) + &lines),
    }
    Some(edited)
}

fn header(section: &str) -> String {
    match section.split_once('.') {
        Some((section, subsection)) => format!("[{section} \"{}\"]\n", escaped(subsection)),
        None => format!("[{section}]\n"),
    }
}

fn line(name: &str, value: &str) -> String {
    let needs_quotes = value.trim() != value || value.contains(['#', ';', '\r', '\t']);
    let quote = if needs_quotes { "\"" } else { "" };
    format!("\t{name} = {quote}{}{quote}\n", escaped(value).replace('\n', r"\n"))
}

fn escaped(text: &str) -> String {
    text.replace('\\', r"\\").replace('"', r#"\""#)
}

impl ConfigReader<'_> {
    fn position(&mut self) -> usize {
        self.letters.peek().map_or(self.length, |(position, _)| *position)
    }

    /// Returns the next letter. Both `\r\n` and the end of the text count as `\n`.
    fn next(&mut self) -> char {
        match self.letters.next() {
            Some((_, '\r')) if self.letters.next_if(|(_, letter)| *letter == '\n').is_some() => '\n',
            Some((_, letter)) => letter,
            None => '\n',
        }
    }

    fn skip_line(&mut self) {
        while self.next() != '\n' {}
    }

    fn section(&mut self) -> Option<String> {
        let mut section = String::new();
        loop {
            match self.next() {
                ']' if !section.is_empty() => return Some(section),
                ' ' | '\t' | '\r' => return Some(format!("{section}.{}", self.subsection()?)),
                letter if letter.is_ascii_alphanumeric() || letter == '-' || letter == '.' => {
                    section.push(letter.to_ascii_lowercase());
                }
                _ => return None,
            }
        }
    }

    fn subsection(&mut self) -> Option<String> {
        let mut letter = self.next();
        while matches!(letter, ' ' | '\t' | '\r') {
            letter = self.next();
        }
        let mut subsection = (letter == '"').then(String::new)?;
        loop {
            match self.next() {
                '"' => return (self.next() == ']').then_some(subsection),
                '\n' => return None,
                '\\' => subsection.push(Some(self.next()).filter(|letter| *letter != '\n')?),
                letter => subsection.push(letter),
            }
        }
    }

    fn setting(&mut self, first: char) -> Option<(String, String)> {
        let (mut name, mut letter) = (String::new(), first);
        while letter.is_ascii_alphanumeric() || letter == '-' {
            name.push(letter.to_ascii_lowercase());
            letter = self.next();
        }
        while matches!(letter, ' ' | '\t') {
            letter = self.next();
        }
        match letter {
            '\n' => Some((name, "true".to_owned())),
            '=' => Some((name, self.value()?)),
            _ => None,
        }
    }

    fn value(&mut self) -> Option<String> {
        let (mut value, mut spaces, mut is_quoted) = (String::new(), String::new(), false);
        loop {
            match self.next() {
                '\n' => return (!is_quoted).then_some(value),
                '#' | ';' if !is_quoted => {
                    self.skip_line();
                    return Some(value);
                }
                space @ (' ' | '\t' | '\r') if !is_quoted => spaces.extend((!value.is_empty()).then_some(space)),
                letter => {
                    value += &std::mem::take(&mut spaces);
                    match letter {
                        '"' => is_quoted = !is_quoted,
                        '\\' => match self.next() {
                            '\n' => {}
                            'n' => value.push('\n'),
                            't' => value.push('\t'),
                            'b' => value.push('\u{8}'),
                            literal @ ('\\' | '"') => value.push(literal),
                            _ => return None,
                        },
                        plain => value.push(plain),
                    }
                }
            }
        }
    }
}
