//! Holds the source code to the layout that `docs/architecture.md` describes.

#![expect(clippy::unwrap_used, reason = "a source file that cannot be read should fail the test")]

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use regex::Regex;

/// The crates, from the top down. A crate may depend only on those that come after it.
const CRATES: &[&str] =
    &["trainstop", "gate", "engine", "sandbox", "snapshot", "git", "scenario", "mcp", "store", "core"];

/// A folder, and its modules from the top down. A module may import only from those that come after it.
const LAYERS: &[(&str, &str)] = &[
    ("trainstop/src", "cli server hook web mcp api proxy policy_edit console door span_export tls text"),
    ("gate/src", "gate view tokens vote action remembered policy proposal caller values"),
    (
        "engine/src",
        "hooks proxy gate workers admin review actions queries upstream_sign_ins runs identity policy_sync state conversations executor telemetry notify authenticators admission view config error",
    ),
    (
        "sandbox/src",
        "commands project agent bubblewrap inside mounts proxy http1 authority trust git network plan control credential_programs environment paths error",
    ),
    (
        "sandbox/src/project",
        "layout variables planning sockets toolchains config_copy folder_copy own_folders watch home_settings keeper own_mounts guards find git_program secrets git_config files",
    ),
    (
        "sandbox/src/commands",
        "first_process wrapper sandbox outside unconfined running inspection ports notes line_paths shims streams launch link messages frames",
    ),
    ("sandbox/src/proxy", "inspect listed gate_link relay refusal"),
    ("sandbox/src/http1", "connection response reader parser head"),
    ("core/src/decide", "needs command commands reenactment steps bookkeeping draft decision reply dispatch"),
    (
        "core/src/decide/steps",
        "repeat reviewer existing send deadline unreported outcome evidence not_taken previews stateful_checks recall remembered taints strong_auth run restrictions denial stops pending access",
    ),
    ("core/src/decide/bookkeeping", "save tally reservations notices"),
    ("core/src", "report decide calls checks provenance access state policy model values base"),
    (
        "git/src",
        "serve send scan describe quarantine mirror folders repository remote report request pkt_line names version command error",
    ),
    (
        "snapshot/src",
        "stores store prune steps restore plan changes refs capture scan output unkept limits node tracked ignore tree objects folder error",
    ),
    ("scenario/src", "play validate file memory result"),
    (
        "store/src",
        "tests simulation store statuses read_only location postgres sqlite writer journal backend chain keys compression clock runtime error",
    ),
    ("mcp/src", "client server kept transfer message lines timer memory shares headers capabilities wire error"),
];

/// The library presents the engine's types under the same names, so it is exempt from the rule on unique names.
const LIBRARY: &str = "gate";

#[test]
fn a_crate_depends_only_on_the_crates_below_it() {
    assert_eq!(entries_of(&crates()), CRATES.iter().map(|name| (*name).to_owned()).collect());
    let dependency = Regex::new(r"(?m)^trainstop-(\w+)").unwrap();
    for (index, name) in CRATES.iter().enumerate() {
        let manifest = std::fs::read_to_string(crates().join(name).join("Cargo.toml")).unwrap();
        for (_, [used]) in dependency.captures_iter(&manifest).map(|found| found.extract()) {
            assert!(CRATES.split_at(index + 1).1.contains(&used), "{name} depends on {used}, which is not below it");
        }
    }
}

#[test]
fn a_module_imports_only_from_the_modules_below_it() {
    let mut faults = BTreeSet::new();
    for (folder, order) in LAYERS {
        let order = Vec::from_iter(order.split(' '));
        let listed = order.iter().map(|name| (*name).to_owned()).collect();
        assert_eq!(entries_of(&crates().join(folder)), listed, "give each module of {folder} a place in LAYERS");

        let parent = module_path(Path::new(folder));
        for (file, code) in sources_in(folder) {
            let own_path = module_path(&file);
            // The folder's own `lib.rs` or `mod.rs` is above all of its modules.
            let Some(own) = own_path.get(parent.len()) else { continue };
            for path in paths_used(&code, &own_path) {
                let Some(used) = path.strip_prefix(parent.as_slice()).and_then(<[_]>::first) else { continue };
                let rank = |name: &str| order.iter().position(|layer| *layer == name);
                if rank(used) < rank(own) {
                    faults.insert(format!("{} uses `{used}`, which is not a module below `{own}`", file.display()));
                }
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn core_has_at_most_ten_loose_files() {
    let entries = std::fs::read_dir(crates().join("core/src")).unwrap();
    assert!(entries.filter(|entry| entry.as_ref().unwrap().path().is_file()).count() <= 10);
}

#[test]
fn no_two_types_share_a_name() {
    let definition = Regex::new(r"(?m)^(?:\s*(?:pub\S* )?(?:struct|enum|trait)|(?:pub\S* )?type) (\w+)").unwrap();
    let mut files_by_name = BTreeMap::<String, Vec<PathBuf>>::new();
    for name in CRATES.iter().filter(|name| **name != LIBRARY) {
        for (file, code) in sources_in(&format!("{name}/src")) {
            for (_, [type_name]) in definition.captures_iter(&code).map(|found| found.extract()) {
                files_by_name.entry(type_name.to_owned()).or_default().push(file.clone());
            }
        }
    }
    assert!(files_by_name.contains_key("Policy"), "the search found no definitions");
    files_by_name.retain(|_, files| files.len() > 1);
    assert!(files_by_name.is_empty(), "{files_by_name:#?}");
}

#[test]
fn nothing_is_hidden_from_the_docs() {
    for name in CRATES {
        for (file, code) in sources_in(&format!("{name}/src")) {
            assert!(
                !code.contains("doc(hidden)"),
                "{} hides an item; keep it out of the library instead",
                file.display()
            );
        }
    }
}

#[test]
fn the_search_for_imports_follows_groups_and_relative_paths() {
    let code =
        "use crate::{a::{B, c}, d};\nuse super::super::e::F;\nfn g() { crate::h::i(); }\npub(in crate::j) struct K;";
    let found = paths_used(code, &["x".to_owned(), "y".to_owned()]);
    assert_eq!(Vec::from_iter(found.iter().map(|path| path.join("::"))), ["a::B", "a::c", "d", "e::F", "h::i"]);
}

fn crates() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().to_owned()
}

/// Returns the names of the modules or crates in a folder.
fn entries_of(folder: &Path) -> BTreeSet<String> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let names = paths.map(|path| path.file_stem().unwrap().to_str().unwrap().to_owned());
    names.filter(|name| !["lib", "main", "mod"].contains(&name.as_str())).collect()
}

/// Returns each Rust file under a folder of `crates/`, with its code. Comments and inline test modules are left out.
fn sources_in(folder: &str) -> Vec<(PathBuf, String)> {
    let not_code = Regex::new(r"(?m)^\s*//.*$|^#\[cfg\(test\)\]\nmod tests \{(?s:.*)").unwrap();
    let files = glob::glob(crates().join(folder).join("**/*.rs").to_str().unwrap()).unwrap().map(Result::unwrap);
    files
        .map(|file| {
            let code = not_code.replace_all(&std::fs::read_to_string(&file).unwrap(), "").into_owned();
            (file.strip_prefix(crates()).unwrap().to_owned(), code)
        })
        .collect()
}

/// Turns a path such as `core/src/decide/draft.rs` into the module path `decide::draft`.
fn module_path(file: &Path) -> Vec<String> {
    let without_extension = file.with_extension("");
    let parts = without_extension.iter().skip(2).map(|part| part.to_str().unwrap().to_owned());
    parts.filter(|part| !["lib", "main", "mod"].contains(&part.as_str())).collect()
}

/// Returns every path in the code that starts with `crate::` or `super::`, as a path from the crate's root.
fn paths_used(code: &str, own_path: &[String]) -> Vec<Vec<String>> {
    let start = Regex::new(r"(\(in )?\b(crate::|(?:super::)+)").unwrap();
    let mut paths = Vec::new();
    for found in start.captures_iter(code).filter(|found| found.get(1).is_none()) {
        let prefix = found.get(2).unwrap();
        let levels_up = prefix.as_str().matches("super").count();
        let kept = if levels_up == 0 { 0 } else { own_path.len().saturating_sub(levels_up) };
        add_paths(code.split_at(prefix.end()).1, own_path.split_at(kept).0.to_vec(), &mut paths);
    }
    paths
}

/// Reads one path or one `{...}` group from the start of the text, adds the paths in it, and returns the rest.
fn add_paths<'a>(text: &'a str, mut path: Vec<String>, paths: &mut Vec<Vec<String>>) -> &'a str {
    if let Some(mut group) = text.strip_prefix('{') {
        loop {
            group = group.trim_start();
            if let Some(rest) = group.strip_prefix('}') {
                return rest;
            }
            let rest = add_paths(group, path.clone(), paths);
            group = rest.trim_start_matches(|next| next != ',' && next != '}').trim_start_matches(',');
        }
    }
    let rest = text.trim_start_matches(|next: char| next.is_alphanumeric() || next == '_');
    path.push(text.strip_suffix(rest).unwrap().to_owned());
    match rest.strip_prefix("::") {
        Some(rest) => add_paths(rest, path, paths),
        None => {
            paths.push(path);
            rest
        }
    }
}
