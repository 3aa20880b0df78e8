//! Defines object ids and ref names. A value of these types is safe as one argument of git, or one line of its input.

use std::fmt;

const MAX_REF_NAME_BYTES: usize = 500;

/// The hash function that names a repository's objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectFormat {
    Sha1,
    Sha256,
}

/// The full name of an object, in lowercase hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectId {
    hex: String,
}

/// The full name of a ref, such as `refs/heads/main`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RefName {
    name: String,
}

impl ObjectFormat {
    pub fn parse(name: &str) -> Option<Self> {
        [Self::Sha1, Self::Sha256].into_iter().find(|format| format.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Sha1 => "sha1",
            Self::Sha256 => "sha256",
        }
    }

    /// Returns the id by which the protocol says that a ref does not exist.
    pub fn zero_id(self) -> &'static str {
        match self {
            Self::Sha1 => "0000000000000000000000000000000000000000",
            Self::Sha256 => "0000000000000000000000000000000000000000000000000000000000000000",
        }
    }
}

impl ObjectId {
    /// Parses an id of either format. The id of all zeros names no object, so it gives `None` too.
    pub fn parse(hex: &str) -> Option<Self> {
        let is_valid = matches!(hex.len(), 40 | 64)
            && hex.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
            && hex.bytes().any(|digit| digit != b'0');
        is_valid.then(|| Self { hex: hex.to_owned() })
    }

    pub fn format(&self) -> ObjectFormat {
        if self.hex.len() == 40 { ObjectFormat::Sha1 } else { ObjectFormat::Sha256 }
    }

    pub fn as_str(&self) -> &str {
        &self.hex
    }
}

impl RefName {
    /// Parses a name under `refs/` that keeps the rules of `git check-ref-format`.
    pub fn parse(name: &str) -> Option<Self> {
        let is_valid_part = |part: &str| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock");
        let is_valid = name.len() <= MAX_REF_NAME_BYTES
            && name.strip_prefix("refs/")?.split('/').all(is_valid_part)
            && !name.contains(|character: char| character.is_control() || " ~^:?*[\\".contains(character))
            && !name.contains("..")
            && !name.contains("@{")
            && !name.ends_with('.');
        is_valid.then(|| Self { name: name.to_owned() })
    }

    pub fn as_str(&self) -> &str {
        &self.name
    }

    pub(crate) fn is_branch(&self) -> bool {
        self.name.starts_with("refs/heads/")
    }

    pub(crate) fn is_tag(&self) -> bool {
        self.name.starts_with("refs/tags/")
    }

    /// Returns the other refs for which git would take this name as an abbreviation.
    pub(crate) fn expansions(&self) -> impl Iterator<Item = Self> {
        let rules = [("", ""), ("tags/", ""), ("heads/", ""), ("remotes/", ""), ("remotes/", "/HEAD")];
        rules.into_iter().map(|(before, after)| Self { name: format!("refs/{before}{}{after}", self.name) })
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.hex)
    }
}

impl fmt::Display for RefName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.name)
    }
}
