//! Reads a `.gitignore` file, only to tell whether git ignores a folder that is named like a build folder. Wherever the
//! answer is in doubt, it is "not ignored", which means that the folder is kept.

use std::path::Path;

use glob::{MatchOptions, Pattern};

pub(crate) const MAX_IGNORE_BYTES: u64 = 256 << 10;
/// A pattern with more stars than this could take very long to match.
const MAX_STARS: usize = 5;
const OPTIONS: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: false };

#[derive(Default)]
pub(crate) struct IgnoreRules {
    rules: Vec<IgnoreRule>,
}

struct IgnoreRule {
    /// The pattern, or `None` if it was not understood.
    pattern: Option<Pattern>,
    /// Whether the pattern is matched against the whole path from the file's folder, and not only the last name.
    is_anchored: bool,
    is_negated: bool,
}

impl IgnoreRules {
    pub fn parse(content: &[u8]) -> Self {
        let text = String::from_utf8_lossy(content);
        let lines = text.lines().map(|line| line.trim_end_matches(' '));
        Self { rules: lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(IgnoreRule::parse).collect() }
    }

    /// Returns whether the rules ignore a folder, or `None` if they do not mention it. The path is relative to the
    /// folder that holds the rules.
    pub fn ignores(&self, folder: &Path) -> Option<bool> {
        let (path, name) = (folder.to_string_lossy(), folder.file_name()?.to_string_lossy());
        let applies = |rule: &&IgnoreRule| match &rule.pattern {
            Some(pattern) => pattern.matches_with(if rule.is_anchored { &path } else { &name }, OPTIONS),
            None => rule.is_negated,
        };
        self.rules.iter().rev().find(applies).map(|rule| !rule.is_negated)
    }
}

impl IgnoreRule {
    fn parse(line: &str) -> Self {
        let (is_negated, text) = line.strip_prefix('!').map_or((false, line), |text| (true, text));
        let text = text.strip_suffix('/').unwrap_or(text);
        let is_plain = !text.contains(['\\', '^']) && !text.contains("[:") && text.matches('*').count() <= MAX_STARS;
        let pattern = Pattern::new(text.strip_prefix('/').unwrap_or(text)).ok().filter(|_| is_plain);
        Self { pattern, is_anchored: text.contains('/'), is_negated }
    }
}
