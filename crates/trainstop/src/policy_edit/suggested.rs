//! Applies suggestions to the text of a policy's files, and shows the result as a diff.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value};
use similar::{DiffOp, TextDiff};
use trainstop_core::Policy;
use trainstop_core::policy::{PolicySource, SourceFile};
use trainstop_core::report::suggest::Suggestion;
use trainstop_core::values::secrets::SecretScanner;
use trainstop_engine::compile_policy;

use super::lines::parse;
use super::rewrite::rewrite;

/// The sections of the main file that a web page may quote. The others can hold a password, in a URL or a variable.
const SHAREABLE_SECTIONS: [&str; 3] = ["tools", "budgets", "workflows"];
/// The numbers of unchanged lines to show around a change, in the order of preference.
const CONTEXT_LINES: [usize; 3] = [3, 2, 1];
const MAX_SHARED_BYTES: usize = 64 << 10;

/// Returns `policy` with the suggestions applied to its text. It fails if the text cannot be edited, or would not be
/// valid. `config` is the path of the main file.
pub fn with_suggestions(policy: &Policy, config: &Path, suggestions: &[Suggestion]) -> Result<Policy> {
    let mut source = policy.source().clone();
    for suggestion in suggestions {
        let tool = policy.tool(&suggestion.tool).context("the policy has no such tool")?;
        let name = &policy.source().file(&tool.key_path).name;
        edit(&mut source.main, |main| suggestion.apply_to_main_file(main))?;
        match source.included.iter_mut().find(|file| file.name == *name) {
            Some(included) => edit(included, |entry| suggestion.apply_to_entry(entry))?,
            None => edit(&mut source.main, |main| {
                if let Some(tools) = main.get_mut("tools").and_then(Value::as_object_mut) {
                    suggestion.apply_to_entry(tools.entry(&tool.name).or_insert_with(|| Map::new().into()));
                }
            })?,
        }
    }
    compile_policy(source, config).context("the policy would not be valid")
}

/// Returns each file whose text differs, as it is before and after.
pub fn changed_files<'a>(
    before: &'a PolicySource,
    after: &'a PolicySource,
) -> impl Iterator<Item = (&'a SourceFile, &'a SourceFile)> {
    let files = |source: &'a PolicySource| [&source.main].into_iter().chain(&source.included);
    files(before).zip(files(after)).filter(|(before, after)| before.text != after.text)
}

/// Returns the changes as a unified diff, which `patch -p0` applies.
pub fn unified_diff(before: &PolicySource, after: &PolicySource) -> String {
    let diff = |(before, after): (&SourceFile, &SourceFile)| {
        TextDiff::from_lines(&before.text, &after.text).unified_diff().header(&before.name, &after.name).to_string()
    };
    changed_files(before, after).map(diff).collect()
}

/// Returns the changes as a unified diff that may be shown on a web page, and that `patch -p1` applies in the policy's
/// folder. It fails if the diff would quote anything that could be a secret.
pub fn shareable_diff(before: &PolicySource, after: &PolicySource) -> Result<String> {
    let folder = Path::new(&before.main.name).parent().unwrap_or(Path::new(""));
    let mut text = String::new();
    for (old, new) in changed_files(before, after) {
        let path = Path::new(&old.name).strip_prefix(folder).ok();
        let path = path.filter(|path| path.is_relative() && !path.starts_with(".."));
        let name = path.context("the tool's file is outside the policy's folder")?.display().to_string();
        // `patch` reads a name that has a space only if a tab ends it.
        let end = if name.contains(' ') { "\t" } else { "" };
        let (diff, is_shareable) = (TextDiff::from_lines(&old.text, &new.text), shareable_lines(&old.text));
        // An included file holds one tool, and nothing else.
        let may_quote = |line: usize| old.name != before.main.name || is_shareable.get(line) == Some(&true);
        let fits =
            |radius: &usize| diff.grouped_ops(*radius).iter().flatten().flat_map(DiffOp::old_range).all(may_quote);
        let radius = CONTEXT_LINES.into_iter().find(fits);
        let radius = radius.context("it would quote parts of the policy's file that can hold a secret")?;
        let (old_name, new_name) = (format!("a/{name}{end}"), format!("b/{name}{end}"));
        text += &diff.unified_diff().context_radius(radius).header(&old_name, &new_name).to_string();
    }
    ensure!(!text.is_empty(), "the policy already says this");
    ensure!(text.len() <= MAX_SHARED_BYTES, "it would be larger than {} KiB", MAX_SHARED_BYTES >> 10);
    let mut scanner = SecretScanner::default();
    scanner.push(text.as_bytes());
    ensure!(scanner.finish().is_none(), "it would quote a line of the policy that looks like a secret");
    Ok(text)
}

/// Returns, for each line of the main file, whether it is in a shareable section, is blank, or only names a section.
fn shareable_lines(text: &str) -> Vec<bool> {
    let mut is_in_shareable = false;
    let judge = |line: &str| {
        let starts_section = line.starts_with(|first: char| !first.is_whitespace() && first != '#');
        let (key, rest) = line.split_once(':').unwrap_or_default();
        if starts_section {
            is_in_shareable = SHAREABLE_SECTIONS.contains(&key);
        }
        // A comment that is not indented may be about the next section.
        is_in_shareable && !line.starts_with('#')
            || line.trim().is_empty()
            || starts_section && !key.is_empty() && rest.trim().is_empty()
    };
    text.lines().map(judge).collect()
}

fn edit(file: &mut SourceFile, change: impl FnOnce(&mut Value)) -> Result<()> {
    let path = Path::new(&file.name);
    let mut wanted = parse(path, &file.text).unwrap_or_default();
    change(&mut wanted);
    file.text = rewrite(path, &file.text, &wanted)
        .context("its entry is shared through an anchor, or is written in a form that trainstop cannot edit")?;
    Ok(())
}
