//! Parses destinations, such as email addresses, URLs, paths and command lines, and matches them against the policy's
//! lists.
//!
//! Each kind of value is parsed by the rules of its own format, and a list compares the parsed values and not the raw
//! text. If two programs could understand a value differently, either every interpretation is checked or the value is
//! refused as malformed.

mod email;
mod globs;
mod links;
mod path;
mod plain;
mod shell;
mod url;
mod vicinity;

use serde_json::Value;

use self::globs::GlobSet;
use crate::base::words::words;
use crate::values::sql::StatementKind;

pub(crate) use self::links::{LinkDoubt, can_exist, links_that_name_sites};
pub(crate) use self::path::path_from;
pub use self::path::{EmptyMachine, Machine, PathBase};
pub use self::plain::is_invisible;
pub(crate) use self::plain::{is_combining_mark, lookalike_form};
pub(crate) use self::shell::{CommandLine, command_parts};
pub(crate) use self::vicinity::coverable_folder;
pub(crate) use self::vicinity::project_of;

words! {
    /// The type of value that an argument or a field holds. It tells the gate how to parse the value and compare it
    /// with others.
    #[schemars(rename = "Kind")]
    pub enum ValueKind {
        Email = "email",
        Url = "url",
        Path = "path",
        Account = "account",
        Id = "id",
        Name = "name",
        Amount = "amount",
        Text = "text",
        Shell = "shell",
        Sql = "sql",
    }
}

impl ValueKind {
    /// Parses one value, which must not be a JSON list, into the destinations that it points to. The destinations of
    /// free text are the links in it.
    pub(crate) fn parse(self, value: &Value, base: &PathBase) -> Result<Vec<Destination>, Malformed> {
        let text = || value.as_str().ok_or(Malformed);
        match self {
            Self::Email => email::parse(text()?),
            Self::Url => Ok(vec![url::parse(text()?)?]),
            Self::Path => Ok(vec![path::parse(text()?, base)?]),
            Self::Account => Ok(vec![plain::account(value)?]),
            Self::Id => Ok(vec![plain::id(value)?]),
            Self::Name => Ok(vec![plain::name(text()?)?]),
            Self::Amount => Ok(vec![plain::amount(value)?]),
            Self::Text => links::parse(text()?),
            Self::Shell => {
                Ok(vec![Destination { command_line: Some(CommandLine::read(text()?)), ..Destination::new([], []) }])
            }
            // SQL points to no place. `checks/sql.rs` parses it, because that needs the argument's dialect.
            Self::Sql => Ok(Vec::new()),
        }
    }

    /// Parses a value as `parse` does, and pairs each destination with the canonical spelling under which it is looked
    /// up in a run's evidence.
    pub(crate) fn parse_with_spellings(
        self,
        value: &Value,
        base: &PathBase,
    ) -> Result<Vec<(Destination, String)>, Malformed> {
        let text = || value.as_str().ok_or(Malformed);
        let named = |destination: Destination| {
            let identity = match self {
                Self::Url => url::canonical_spelling(text()?)?,
                Self::Path => self.canonical(value, base).ok_or(Malformed)?,
                _ => destination.interpretations.first().cloned().ok_or(Malformed)?,
            };
            Ok((destination, identity))
        };
        match self {
            Self::Text => links::parse_with_spellings(text()?),
            // A command line has no spelling to look up. A part of a command that the user gave is a different command,
            // so finding it in the evidence would prove nothing.
            Self::Shell => Ok(Vec::new()),
            _ => self.parse(value, base)?.into_iter().map(named).collect(),
        }
    }

    /// Returns the canonical spelling of each destination in `value`, or an empty list if the value is malformed. This
    /// method also accepts a relative path and a URL with no scheme, because records often hold those.
    pub(crate) fn canonical_spellings(self, value: &Value, base: &PathBase) -> Vec<String> {
        if self == Self::Text {
            return value.as_str().map(links::written_spellings).unwrap_or_default();
        }
        let of = |value: &Value| {
            self.parse_with_spellings(value, base)
                .map(|found| found.into_iter().map(|(_, identity)| identity).collect())
        };
        let parse_loosely = |_| match (self, value.as_str().filter(|text| text.len() <= 4096)) {
            (Self::Path, Some(path)) if !path.is_empty() => Ok(vec![path.to_owned()]),
            (Self::Url, Some(link)) if link.contains('.') && !link.contains([' ', '@']) => {
                of(&format!("https://{link}").into())
            }
            _ => Err(Malformed),
        };
        of(value).or_else(parse_loosely).unwrap_or_default()
    }

    /// Returns one spelling that is shared by all values that point to the same place. Returns `None` if the value is
    /// malformed, or if it is an id, free text, a command line or SQL, which have no such spelling.
    pub(crate) fn canonical(self, value: &Value, base: &PathBase) -> Option<String> {
        match self {
            Self::Path => path::absolute(value.as_str()?, base)
                .ok()
                .and_then(|path| Some(path::normalised(&path).to_str()?.to_owned())),
            Self::Url => url::normalised(value.as_str()?).map(Into::into),
            Self::Email | Self::Account | Self::Name | Self::Amount => {
                let mut interpretations = Vec::from_iter(
                    self.parse(value, base).ok()?.into_iter().flat_map(|destination| destination.interpretations),
                );
                interpretations.sort();
                interpretations.dedup();
                Some(if self == Self::Account {
                    interpretations.concat().to_ascii_uppercase()
                } else {
                    interpretations.join(",")
                })
            }
            Self::Id | Self::Text | Self::Shell | Self::Sql => None,
        }
    }

    /// Describes a valid value of this kind, for the message to an agent that sent a malformed one.
    pub(crate) fn expectation(self) -> &'static str {
        match self {
            Self::Email => "plain email addresses",
            Self::Url => "a whole URL, with no user name or backslash",
            Self::Path => "a plain absolute path",
            Self::Account => "an account number",
            Self::Id => "an id",
            Self::Name => "a name",
            Self::Amount => "a plain decimal number",
            Self::Text => "text whose links are whole URLs, with no user name or backslash",
            Self::Shell => "a command line",
            Self::Sql => "SQL text",
        }
    }
}

/// One parsed place that a value points to, such as one recipient of a mail or one link in a text.
#[derive(Debug)]
pub(crate) struct Destination {
    /// The scheme, host name and port, if the destination is a URL. The interpretations are then those of the URL's
    /// path.
    origin: Option<url::UrlOrigin>,
    /// The ways in which a receiver could understand the value. A list that permits contains the destination only if it
    /// matches all of them.
    interpretations: Vec<String>,
    /// Further spellings that a lenient receiver might treat as the same place, such as an address without its `+tag`.
    /// A list that forbids contains the destination if it matches any lookalike or any interpretation.
    lookalikes: Vec<String>,
    /// The parsed command line, if the value is of kind `shell`. Such a destination has no interpretations.
    command_line: Option<CommandLine>,
    /// Why the destination must not deny a call, if it was found in text and is not surely a link to a known place.
    pub doubt: Option<LinkDoubt>,
}

impl Destination {
    /// Returns the narrowest policy pattern that matches this destination, given its canonical `spelling`. Returns
    /// `None` if the pattern would contain a character that is special in a glob, or if the destination stands
    /// for unchecked markup.
    pub fn pattern(&self, spelling: &str) -> Option<String> {
        let pattern = match &self.origin {
            Some(origin) => origin.pattern(self.interpretations.first()?),
            None if self.doubt.is_some() => return None,
            None => spelling.to_owned(),
        };
        (!pattern.contains(['*', '?', '[', '{'])).then_some(pattern)
    }

    fn new(interpretations: impl IntoIterator<Item = String>, lookalikes: impl IntoIterator<Item = String>) -> Self {
        let mut interpretations = Vec::from_iter(interpretations);
        interpretations.dedup();
        let lookalikes = lookalikes.into_iter().filter(|lookalike| !interpretations.contains(lookalike)).collect();
        Self { origin: None, interpretations, lookalikes, command_line: None, doubt: None }
    }
}

/// The error for a value that cannot be parsed as its declared kind.
#[derive(Debug)]
pub(crate) struct Malformed;

/// A compiled `only`, `allow` or `never` list from the policy. The patterns are indexed, so a lookup does not get
/// slower as the list grows. Patterns for command lines are the exception, and are tried one by one.
#[derive(Debug)]
pub(crate) struct DestinationList {
    purpose: Purpose,
    globs: GlobSet,
    sites: url::SitePatterns,
    commands: shell::CommandPatterns,
    /// The path patterns that start with `!`. They exclude paths from a list that permits.
    exceptions: Option<Box<DestinationList>>,
}

impl DestinationList {
    pub fn new(purpose: Purpose) -> Self {
        Self {
            purpose,
            globs: GlobSet::default(),
            sites: url::SitePatterns::default(),
            commands: shell::CommandPatterns::default(),
            exceptions: None,
        }
    }

    /// Adds a pattern to the list. If the pattern is invalid, the error tells the policy's author how to write one.
    pub fn add(&mut self, kind: ValueKind, pattern: &str, base: &PathBase) -> Result<(), &'static str> {
        if pattern.contains(['{', '}']) {
            return Err("a pattern has no placeholders and no {a,b}: list each entry by itself");
        }
        if let Some(exception) = pattern.strip_prefix('!').filter(|_| kind == ValueKind::Path) {
            if self.purpose == Purpose::Forbid {
                return Err(
                    "one `!` takes a path out of `only` or `allow`; for a name that starts with it, write ./!name",
                );
            }
            return self.exceptions.get_or_insert_with(|| Self::new(Purpose::Forbid).into()).add(kind, exception, base);
        }
        let (globs, purpose) = (&mut self.globs, self.purpose);
        match kind {
            ValueKind::Email => {
                email::add(globs, pattern).ok_or("write a@example.com, *@example.com or *@*.example.com")
            }
            ValueKind::Url | ValueKind::Text => self
                .sites
                .add(pattern, purpose)
                .ok_or("write example.com, *.example.com or https://example.com:8443/v1/*"),
            ValueKind::Path => path::add(globs, pattern, base, purpose)
                .ok_or("write a glob such as /srv/data/**, with no `~`, and no `..` after a `*`"),
            ValueKind::Account => plain::add_exact(globs, plain::account(&pattern.into()), purpose)
                .ok_or("write the whole account number"),
            ValueKind::Amount => plain::add_exact(globs, plain::amount(&pattern.into()), purpose)
                .ok_or("write a plain decimal; for a range, use `rules`"),
            ValueKind::Id | ValueKind::Name => {
                plain::add_glob(globs, pattern, kind, purpose).ok_or("write a glob such as T-*")
            }
            ValueKind::Shell => self.commands.add(pattern, purpose),
            ValueKind::Sql => {
                let hint = "write select, insert, update, delete, create, alter, drop, truncate or other";
                globs.add_exact(StatementKind::from_word(pattern).ok_or(hint)?.to_string());
                Ok(())
            }
        }
    }

    /// Returns whether the list matches `destination`: strictly if the list permits, and broadly if it forbids.
    pub fn contains(&self, destination: &Destination) -> bool {
        if self.exceptions.as_ref().is_some_and(|exceptions| exceptions.contains(destination)) {
            return false;
        }
        let fits = |spelling: &String| match &destination.origin {
            Some(origin) => self.sites.contains(origin, spelling),
            None => self.globs.matches(spelling),
        };
        match (self.purpose, &destination.command_line) {
            (Purpose::Permit, Some(line)) => self.commands.permit(line),
            (Purpose::Forbid, Some(line)) => self.commands.forbid(line),
            (Purpose::Permit, None) => {
                !destination.interpretations.is_empty() && destination.interpretations.iter().all(fits)
            }
            (Purpose::Forbid, None) => {
                let paths = destination.interpretations.iter().filter(|_| destination.origin.is_some());
                destination.interpretations.iter().chain(&destination.lookalikes).any(fits)
                    || paths.flat_map(|path| url::lookalike_paths(path)).any(|lookalike| fits(&lookalike))
            }
        }
    }

    /// Returns whether the list of an `sql` argument names this kind of statement.
    pub fn contains_statement(&self, kind: StatementKind) -> bool {
        self.globs.matches(kind.as_str())
    }

    /// Returns whether a list that forbids matches the destination, or might match it when it runs.
    pub fn may_forbid(&self, destination: &Destination) -> bool {
        self.contains(destination) || self.might_contain(destination)
    }

    /// Returns whether a list that forbids might match a command line, depending on something that is known only when
    /// the line runs, such as the value of a variable.
    pub fn might_contain(&self, destination: &Destination) -> bool {
        destination.command_line.as_ref().is_some_and(|line| self.commands.might_forbid(line))
    }
}

/// Whether a list permits or forbids what it matches. A list that permits matches strictly, and a list that forbids
/// matches broadly, so that a doubtful value is never let through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Permit,
    Forbid,
}

/// Returns, in punycode, each host name in the links and email addresses of `text` that is not plain ASCII. Such a name
/// can be made to look like another, so reviewers are shown its punycode.
pub fn punycode_hosts(text: &str) -> Box<dyn Iterator<Item = String> + '_> {
    if text.is_ascii() {
        return Box::new(std::iter::empty());
    }
    // The box has the search compiled in this crate, which the release profile optimises, and not in its caller.
    let base = PathBase::empty();
    let words = text.split(|next: char| next.is_whitespace() || "<>\"(),;".contains(next));
    Box::new(words.filter(|word| !word.is_ascii() && word.len() <= 2048 && word.contains(['.', '。'])).flat_map(
        move |word| {
            let places = [ValueKind::Text, ValueKind::Email]
                .into_iter()
                .flat_map(|kind| kind.canonical_spellings(&word.into(), &base));
            let hosts =
                places.filter_map(|place| Some(place.split(['/', '?', '#']).next()?.rsplit('@').next()?.to_owned()));
            Vec::from_iter(hosts.filter(|host| host.contains("xn--")))
        },
    ))
}
