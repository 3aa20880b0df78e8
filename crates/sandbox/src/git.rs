//! Sets up git for an agent's sandbox, where there is no ssh, nobody to ask for a password, and no `~/.gitconfig`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use crate::environment::{find_program, is_system_program};
use crate::plan::SandboxUpstream;

const IDENTITY_TIMEOUT: Duration = Duration::from_secs(5);

/// Returns the variables that make git reach the upstreams through the proxy.
pub(crate) fn variables(upstreams: &[SandboxUpstream]) -> Vec<(OsString, OsString)> {
    let rewrites = ssh_rewrites(upstreams);
    let mut variables = vec![
        ("GIT_TERMINAL_PROMPT".into(), "0".into()),
        ("GIT_CONFIG_COUNT".into(), rewrites.len().to_string().into()),
    ];
    for (index, (prefix, base_url)) in rewrites.into_iter().enumerate() {
        variables.push((format!("GIT_CONFIG_KEY_{index}").into(), format!("url.{base_url}.insteadOf").into()));
        variables.push((format!("GIT_CONFIG_VALUE_{index}").into(), prefix.into()));
    }
    variables
}

/// Returns a `~/.gitconfig` with the name and email address that the user has in `folder`, if they have any. Variables
/// would not do for these, because they would override a repository's own identity.
pub(crate) async fn identity_config(folder: &Path) -> Option<String> {
    let mut config = "[user]\n".to_owned();
    for entry in read_identity(folder).await.filter(|found| !found.is_empty())?.split('\0') {
        if let Some((key, value)) = entry.strip_prefix("user.").and_then(|entry| entry.split_once('\n')) {
            let quoted = value.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
            config += &format!("\t{key} = \"{quoted}\"\n");
        }
    }
    Some(config)
}

/// Asks git for the identity in the user's global configuration. This runs outside the sandbox, so only the system's
/// git is used, and never one that an earlier sandbox could have put on the `PATH`.
async fn read_identity(folder: &Path) -> Option<String> {
    let path = std::env::var_os("PATH")?;
    let candidates =
        std::env::split_paths(&path).filter_map(|entry| find_program("git".as_ref(), Some(entry.as_ref())));
    let git = candidates.filter_map(|file| file.canonicalize().ok()).find(|file| is_system_program(file, "git"))?;
    let mut command = tokio::process::Command::new(git);
    command.args(["--no-pager", "config", "--global", "--includes", "--null", "--get-regexp", r"^user\.(name|email)$"]);
    let output = command.current_dir(folder).stdin(Stdio::null()).kill_on_drop(true).output();
    String::from_utf8(tokio::time::timeout(IDENTITY_TIMEOUT, output).await.ok()?.ok()?.stdout).ok()
}

/// Maps each way in which an ssh remote may start to the URL that replaces it. Git uses the longest one that matches.
fn ssh_rewrites(upstreams: &[SandboxUpstream]) -> BTreeMap<String, String> {
    let base_of = |upstream: &SandboxUpstream| format!("{}/", upstream.base_url.as_str().trim_end_matches('/'));
    let mut rewrites = BTreeMap::new();
    for upstream in upstreams {
        if let Some(prefix) = &upstream.ssh {
            rewrites.entry(prefix.clone()).or_insert_with(|| base_of(upstream));
        }
    }
    // Of the upstreams on one host, the likeliest to serve git comes first: one that takes all of the host's ssh
    // remotes, then one that is not an API, and then the one with the shortest path.
    let mut ranked = Vec::from_iter(upstreams);
    ranked.sort_by_key(|upstream| {
        let path = upstream.base_url.path();
        let takes_all = upstream.ssh.as_deref().is_some_and(is_whole_host);
        (!takes_all, path.split('/').any(|segment| segment == "api"), path.len())
    });
    for upstream in ranked {
        let (host, path) =
            (upstream.base_url.host_str().unwrap_or_default(), upstream.base_url.path().trim_matches('/'));
        for start in [format!("git@{host}:"), format!("ssh://git@{host}/"), format!("ssh://git@{host}:22/")] {
            // The base URL's path may be where the server is installed, which an ssh remote leaves out. It may also be
            // the repositories' owner, which an ssh remote includes.
            if !path.is_empty() {
                rewrites.entry(format!("{start}{path}/")).or_insert_with(|| base_of(upstream));
            }
            rewrites.entry(start).or_insert_with(|| base_of(upstream));
        }
    }
    rewrites
}

/// Returns whether an ssh prefix has no path, as `git@host:` and `ssh://git@host:2222/` have none.
fn is_whole_host(prefix: &str) -> bool {
    prefix.strip_prefix("ssh://").map_or(prefix.ends_with(':'), |rest| !rest.trim_end_matches('/').contains('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Rewrites `remote` as git does, given upstreams that are each a base URL and perhaps an ssh prefix.
    fn rewritten(upstreams: &[(&str, Option<&str>)], remote: &str) -> String {
        let upstream = |(url, ssh): &(&str, Option<&str>)| SandboxUpstream {
            base_url: url.parse().unwrap(),
            env: Vec::new(),
            ssh: ssh.map(str::to_owned),
        };
        let rewrites = ssh_rewrites(&Vec::from_iter(upstreams.iter().map(upstream)));
        let matching = rewrites.iter().filter(|(prefix, _)| remote.starts_with(*prefix));
        let longest = matching.max_by_key(|(prefix, _)| prefix.len());
        longest.map_or(remote.to_owned(), |(prefix, base)| remote.replacen(prefix, base, 1))
    }

    #[test]
    fn an_ssh_remote_goes_to_the_upstream_that_serves_git() {
        let shared = [("https://h.example/api/v1", None), ("https://h.example", None)];
        for remote in ["git@h.example:o/r.git", "ssh://git@h.example/o/r.git", "ssh://git@h.example:22/o/r.git"] {
            assert_eq!(rewritten(&shared, remote), "https://h.example/o/r.git");
        }
        assert_eq!(rewritten(&shared, "git@other.example:o/r.git"), "git@other.example:o/r.git");
        let named = [("https://h.example", None), ("https://h.example/git", Some("ssh://me@ssh.example:2222/"))];
        for remote in ["git@h.example:o/r.git", "ssh://me@ssh.example:2222/o/r.git"] {
            assert_eq!(rewritten(&named, remote), "https://h.example/git/o/r.git");
        }
    }

    #[test]
    fn a_base_urls_path_is_not_doubled() {
        let owners = [("https://h.example/one", None), ("https://h.example/other", None)];
        assert_eq!(rewritten(&owners, "git@h.example:one/r.git"), "https://h.example/one/r.git");
        assert_eq!(rewritten(&owners, "git@h.example:other/r.git"), "https://h.example/other/r.git");
    }
}
