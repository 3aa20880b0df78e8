//! Applies suggestions to the text of a policy's files, and shows the result as a diff.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Map, Value};
use similar::TextDiff;
use trainstop_core::Policy;
use trainstop_core::policy::{PolicySource, SourceFile};
use trainstop_core::report::suggest::Suggestion;
use trainstop_engine::compile_policy;

use super::lines::parse;
use super::rewrite::rewrite;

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

fn edit(file: &mut SourceFile, change: impl FnOnce(&mut Value)) -> Result<()> {
    let path = Path::new(&file.name);
    let mut wanted = parse(path, &file.text).unwrap_or_default();
    change(&mut wanted);
    file.text = rewrite(path, &file.text, &wanted)
        .context("its entry is shared through an anchor, or is written in a form that trainstop cannot edit")?;
    Ok(())
}
