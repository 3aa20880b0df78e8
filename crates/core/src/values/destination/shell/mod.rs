//! Parses values of `kind: shell` into the simple commands that the command line would run, and matches those against
//! patterns.
//!
//! A list that permits must be certain, so it matches only a *plain* line, which runs its visible commands and does
//! nothing else. A list that forbids searches every place where a command could be, including substitutions and the
//! arguments of programs such as `sudo`.

mod folders;
mod line;
mod parts;
mod pattern;
mod quotation;
mod syntax;
mod word;
mod wrappers;

pub(crate) use self::line::CommandLine;
pub(crate) use self::parts::command_parts;
use self::pattern::CommandPattern;
use super::Purpose;

/// The command patterns of one list.
#[derive(Debug, Default)]
pub(super) struct CommandPatterns(Vec<CommandPattern>);

impl CommandPatterns {
    pub fn add(&mut self, pattern: &str, purpose: Purpose) -> Result<(), &'static str> {
        self.0.push(CommandPattern::parse(pattern, purpose)?);
        Ok(())
    }

    /// Returns whether the line is plain and each of its commands matches a pattern.
    pub fn permit(&self, line: &CommandLine) -> bool {
        line.is_plain && line.commands.iter().all(|command| self.0.iter().any(|pattern| pattern.permits(command)))
    }

    /// Returns whether any command that the line could run matches a pattern.
    pub fn forbid(&self, line: &CommandLine) -> bool {
        line.candidates().any(|candidate| self.0.iter().any(|pattern| pattern.forbids(candidate)))
    }

    /// Returns whether the line might match a pattern, depending on what a word expands to or on a part of the line
    /// that could not be parsed.
    pub fn might_forbid(&self, line: &CommandLine) -> bool {
        self.0
            .iter()
            .any(|pattern| !line.is_parsed || line.candidates().any(|candidate| pattern.might_forbid(candidate)))
    }
}
