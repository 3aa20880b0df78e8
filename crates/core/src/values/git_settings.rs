//! Says which of git's settings a confined agent may leave in a repository. Git later reads them outside the sandbox,
//! and many of them name a program to run.
//!
//! A key is written as git lists it: `section.name` or `section.subsection.name`, with the section and the name in
//! lower case.

/// The settings that describe a repository's own layout, which `git init` and `git clone` write.
const LAYOUT_KEYS: &[&str] = &[
    "core.bare",
    "core.filemode",
    "core.ignorecase",
    "core.logallrefupdates",
    "core.precomposeunicode",
    "core.repositoryformatversion",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "core.symlinks",
    "extensions.objectformat",
    "extensions.partialclone",
    "extensions.refstorage",
    "extensions.relativeworktrees",
    "extensions.worktreeconfig",
    "index.sparse",
    "lfs.repositoryformatversion",
    "remote.*.mirror",
    "remote.*.partialclonefilter",
    "remote.*.promisor",
    "submodule.active",
];

/// The settings that run nothing and send nothing anywhere, whatever their values.
const PREFERENCE_KEYS: &[&str] = &[
    "advice.*",
    "branch.*.description",
    "branch.*.gh-merge-base",
    "branch.*.merge",
    "branch.*.rebase",
    "branch.*.vscode-merge-base",
    "color.*",
    "commit.gpgsign",
    "core.autocrlf",
    "core.eol",
    "core.quotepath",
    "core.safecrlf",
    "diff.algorithm",
    "diff.renames",
    "fetch.prune",
    "gc.auto",
    "init.defaultbranch",
    "maintenance.auto",
    "merge.conflictstyle",
    "merge.ff",
    "pull.ff",
    "pull.rebase",
    "push.autosetupremote",
    "push.default",
    "rebase.autosquash",
    "rebase.autostash",
    "remote.*.fetch",
    "remote.*.gh-resolved",
    "remote.*.tagopt",
    "rerere.enabled",
    "submodule.*.active",
    "tag.gpgsign",
    "user.email",
    "user.name",
];

/// The settings that are known to run a program, to load more settings, or to send git's writes elsewhere.
const PROGRAM_KEYS: &[&str] = &[
    "alias.*",
    "browser.*",
    "core.alternaterefscommand",
    "core.askpass",
    "core.editor",
    "core.fsmonitor",
    "core.gitproxy",
    "core.hookspath",
    "core.pager",
    "core.sshcommand",
    "core.worktree",
    "credential.*.helper",
    "credential.helper",
    "diff.*.command",
    "diff.*.textconv",
    "diff.external",
    "difftool.*",
    "filter.*",
    "gc.recentobjectshook",
    "gpg.*.defaultkeycommand",
    "gpg.*.program",
    "gpg.program",
    "guitool.*",
    "hook.*",
    "imap.tunnel",
    "include.*",
    "includeif.*",
    "interactive.difffilter",
    "lfs.customtransfer.*",
    "lfs.extension.*",
    "man.*",
    "merge.*.driver",
    "mergetool.*",
    "pager.*",
    "protocol.*",
    "pull.octopus",
    "pull.twohead",
    "remote.*.receivepack",
    "remote.*.uploadpack",
    "remote.*.vcs",
    "sendemail.*",
    "sequence.editor",
    "submodule.*.update",
    "tar.*",
    "trailer.*",
];

const ADDRESS_KEYS: &[&str] = &["remote.*.url", "remote.*.pushurl", "submodule.*.url"];
const REMOTE_NAME_KEYS: &[&str] = &["branch.*.remote", "branch.*.pushremote"];

/// Returns whether a setting may stay in a repository that the agent could write. An unknown setting may not.
pub fn is_harmless_setting(key: &str, value: &str) -> bool {
    let is_local_path = value.starts_with(['/', '.']) || value.starts_with("file://");
    is_listed(LAYOUT_KEYS, key)
        || is_preference(key)
        || is_listed(ADDRESS_KEYS, key) && (is_network_address(value) || is_local_path)
        || is_listed(REMOTE_NAME_KEYS, key) && (is_network_address(value) || is_plain_name(value))
}

/// Returns whether a setting is only a matter of taste, so that it may be copied into the sandbox and back.
pub fn is_preference(key: &str) -> bool {
    is_listed(PREFERENCE_KEYS, key)
}

/// Returns whether a setting is known to make git run a program.
pub fn runs_a_program(key: &str, value: &str) -> bool {
    let is_switch = ["true", "false", ""].contains(&value) && key == "core.fsmonitor";
    is_listed(PROGRAM_KEYS, key) && !is_switch
}

/// Returns whether a change that the agent made to its copy of the project's settings may be made to the real ones.
///
/// The user's next push must go where it would have gone. So a remote may be added but not changed, and a branch may
/// follow only one of the `users_remotes`.
pub fn may_return(key: &str, old: &[&str], new: &[&str], users_remotes: &[String]) -> bool {
    if is_listed(&["remote.*.url", "submodule.*.url"], key) {
        return old.is_empty() && new.iter().all(|value| is_network_address(value));
    }
    if is_listed(&["branch.*.remote"], key) {
        return new.iter().all(|name| ["origin", "."].contains(name) || users_remotes.iter().any(|it| it == name));
    }
    is_preference(key) && !key.ends_with(".gpgsign")
}

/// Returns whether git would reach this address by HTTP or ssh, and not by a helper program or on this machine.
fn is_network_address(value: &str) -> bool {
    let rest = match value.split_once("://") {
        Some(("http" | "https" | "ssh" | "git", rest)) => rest,
        Some(_) => return false,
        None if value.split_once(':').is_some_and(|(host, _)| !host.contains('/')) => value,
        None => return false,
    };
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "@:/._~+-%".contains(letter);
    rest.starts_with(|first: char| first.is_ascii_alphanumeric())
        && rest.chars().all(is_plain)
        && !rest.contains("::")
        && !rest.contains("@-")
}

fn is_plain_name(value: &str) -> bool {
    !value.starts_with('-') && value.chars().all(|letter| letter.is_alphanumeric() || "._-".contains(letter))
}

/// Returns whether a key fits one of the patterns, in which `*` stands for any text.
fn is_listed(patterns: &[&str], key: &str) -> bool {
    patterns.iter().any(|pattern| match pattern.split_once('*') {
        Some((start, end)) => key.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => key == *pattern,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_harmless_only_if_it_starts_no_helper() {
        for address in ["https://h.example/a.git", "git@h.example:a/b.git", "ssh://git@h.example:22/a", "../a"] {
            assert!(is_harmless_setting("remote.origin.url", address), "{address}");
        }
        for address in ["ext::sh -c x", "x::y", "helper://a", "-oProxyCommand=x:y", "ssh://-oProxyCommand=x/a"] {
            assert!(!is_harmless_setting("remote.origin.url", address), "{address}");
        }
    }

    #[test]
    fn no_setting_is_both_harmless_and_a_program() {
        for key in PROGRAM_KEYS.iter().map(|pattern| pattern.replace('*', "x")) {
            assert!(runs_a_program(&key, "x") && !is_harmless_setting(&key, "x"), "{key}");
        }
    }

    #[test]
    fn the_users_next_push_cannot_be_redirected() {
        let remotes = ["upstream".to_owned()];
        assert!(may_return("remote.fork.url", &[], &["https://h.example/f"], &remotes));
        assert!(may_return("branch.a.remote", &[], &["upstream"], &remotes));
        assert!(!may_return("branch.a.remote", &[], &["fork"], &remotes));
        assert!(!may_return("remote.origin.url", &["https://h.example/a"], &["https://h.example/f"], &remotes));
        assert!(!may_return("remote.origin.url", &["https://h.example/a"], &[], &remotes));
        assert!(!may_return("remote.origin.pushurl", &[], &["https://h.example/f"], &remotes));
        assert!(!may_return("remote.near.url", &[], &["./planted"], &remotes));
    }
}
