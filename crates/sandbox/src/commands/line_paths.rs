//! Guesses which paths a command line names. The guess only chooses the notes that follow a failure, and decides nothing,
//! so it leaves out whatever it cannot read simply.

use std::path::{Component, Path, PathBuf};

const MAX_PATHS: usize = 32;
/// The programs that change every path that they are given.
const CHANGES_ALL: [&str; 9] = ["chmod", "chown", "mkdir", "mv", "rm", "rmdir", "tee", "touch", "truncate"];
/// The programs that change the last path that they are given.
const CHANGES_LAST: [&str; 4] = ["cp", "install", "ln", "rsync"];
/// The programs whose arguments are only text.
const PRINTS: [&str; 2] = ["echo", "printf"];
/// The programs whose first argument is a pattern or a script.
const TAKES_PATTERN: [&str; 4] = ["awk", "grep", "rg", "sed"];

#[derive(Debug, PartialEq)]
pub(super) struct LinePath {
    pub path: PathBuf,
    pub is_written: bool,
}

/// The words between two of the shell's separators.
#[derive(Default)]
struct SplitCommand {
    words: Vec<String>,
    /// The words that follow `>`.
    outputs: Vec<String>,
}

/// Returns the absolute paths that a line names, if it starts in `folder`.
pub(super) fn paths_in(line: &str, folder: &Path, home: Option<&Path>) -> Vec<LinePath> {
    let (mut paths, mut folder) = (Vec::new(), Some(folder));
    for SplitCommand { words, outputs } in split(line) {
        let program = words.first().map_or("", String::as_str);
        let edits_in_place = program == "sed" && words.iter().any(|word| word.starts_with("-i"));
        let mut operands = Vec::from_iter(words.iter().skip(1).filter(|word| !word.starts_with('-')));
        if PRINTS.contains(&program) {
            operands.clear();
        }
        let count = operands.len();
        let operands = operands.into_iter().enumerate().skip(TAKES_PATTERN.contains(&program).into());
        let operands = operands.map(|(index, word)| {
            let is_target = CHANGES_LAST.contains(&program) && index + 1 == count;
            (word, is_target || edits_in_place || CHANGES_ALL.contains(&program))
        });
        let named = words.first().map(|word| (word, false)).into_iter().chain(operands);
        for (word, is_written) in named.chain(outputs.iter().map(|word| (word, true))) {
            paths.extend(resolve(word, is_written, folder, home).map(|path| LinePath { path, is_written }));
        }
        if ["cd", "pushd"].contains(&program) {
            folder = None;
        }
    }
    paths.truncate(MAX_PATHS);
    paths
}

fn resolve(word: &str, is_written: bool, folder: Option<&Path>, home: Option<&Path>) -> Option<PathBuf> {
    let below_home = ["~", "$HOME", "${HOME}"].iter().find_map(|name| Path::new(word).strip_prefix(name).ok());
    let joined = match below_home {
        Some(rest) => home?.join(rest),
        None if word.starts_with('/') => word.into(),
        None if word.starts_with("..") || is_written && !word.contains('$') => folder?.join(word),
        None => return None,
    };
    let mut path = PathBuf::new();
    for step in joined.components() {
        if step == Component::ParentDir {
            path.pop();
        } else {
            path.push(step);
        }
    }
    // The sandbox has its own processes, so a path in /proc means something else outside.
    (!path.starts_with("/proc")).then_some(path)
}

/// Splits a line into commands and words. It stops at a here-document, whose text is not shell.
fn split(line: &str) -> Vec<SplitCommand> {
    let (mut commands, mut command, mut word) = (Vec::new(), SplitCommand::default(), String::new());
    let (mut quote, mut is_output, mut has_document) = (None, false, false);
    let mut characters = line.chars().chain(['\n']).peekable();
    while let Some(character) = characters.next() {
        match (quote, character) {
            (Some(open), _) if character == open => quote = None,
            (None | Some('"'), '\\') => word.extend(characters.next().filter(|escaped| *escaped != '\n')),
            (None, '\'' | '"') => quote = Some(character),
            (None, ' ' | '\t' | '\n' | ';' | '&' | '|' | '(' | ')' | '<' | '>') => {
                let is_descriptor = character == '>' && word.chars().all(|digit| digit.is_ascii_digit());
                let word = std::mem::take(&mut word);
                if !word.is_empty() && !is_descriptor {
                    let list = if std::mem::take(&mut is_output) { &mut command.outputs } else { &mut command.words };
                    list.push(word);
                }
                match character {
                    ' ' | '\t' => {}
                    '>' => is_output = characters.next_if_eq(&'&').is_none(),
                    '<' => has_document |= characters.next_if_eq(&'<').is_some(),
                    _ => commands.push(std::mem::take(&mut command)),
                }
                if character == '\n' && has_document {
                    break;
                }
            }
            _ => word.push(character),
        }
    }
    commands
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_counts_as_written_only_where_the_line_plainly_writes_it() {
        let cases = [
            ("/usr/bin/python3 test.py 2>&1 | tail", "/usr/bin/python3"),
            ("cat ~/.ssh/id \"$HOME/a b\" ../other/x>out", "/h/.ssh/id, /h/a b, /h/other/x, write /h/p/out"),
            ("cp -r /etc/a /etc/b; sed -i s/a/b/ .envrc", "/etc/a, write /etc/b, write /h/p/.envrc"),
            ("grep -r /var src; echo /home 2>> /log", "write /log"),
            ("cd ../other && rm ../x /y", "/h/other, write /y"),
            ("cat <<EOF > /a\n/b\nEOF", "write /a"),
            ("ls /proc/7 'unclosed /x", ""),
        ];
        for (line, expected) in cases {
            let show = |it: LinePath| format!("{}{}", if it.is_written { "write " } else { "" }, it.path.display());
            let found = paths_in(line, "/h/p".as_ref(), Some("/h".as_ref())).into_iter().map(show);
            assert_eq!(Vec::from_iter(found).join(", "), expected, "{line}");
        }
    }
}
