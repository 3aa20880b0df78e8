//! Finds a project's git remotes, the user's logins for them, and the user's identity in git.

use std::ffi::OsString;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use trainstop_core::Policy;
use trainstop_sandbox::{credential_search_path, find_program};
use url::Url;

use super::upstreams::{FoundLogin, FoundServer, ServerRole, name_of};
use crate::cli::serve::gate_environment;

const GITHUB: &str = "github.com";
/// The hosts from which GitHub serves single files, archives and the files of releases.
const GITHUB_DOWNLOADS: [(&str, &str); 4] = [
    ("github_raw", "raw.githubusercontent.com"),
    ("github_archives", "codeload.github.com"),
    ("github_objects", "objects.githubusercontent.com"),
    ("github_releases", "release-assets.githubusercontent.com"),
];
/// The forges whose names need no check by the user, because no stranger can read what is sent to them.
const PUBLIC_FORGES: [&str; 4] = [GITHUB, "gitlab.com", "bitbucket.org", "codeberg.org"];
/// The time that the gate gives a credential's command.
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REMOTES: usize = 32;

/// Runs `git` and `gh` as the gate would run them, so that a login that is found will also work there.
pub struct UserPrograms {
    search_path: OsString,
    env: Vec<(OsString, OsString)>,
}

/// A remote's address, without the repository's name and without any token that was written in it.
#[derive(Debug, PartialEq)]
struct RemoteAddress {
    /// The address of the server over HTTP. For an ssh remote it is only a name for the proxy to go by.
    origin: Url,
    /// For an ssh remote, the start of its address, and the first folder of its path if it has one.
    ssh: Option<(String, String)>,
}

impl UserPrograms {
    pub fn of(policy: &Policy) -> Self {
        let no_prompts = [("GIT_TERMINAL_PROMPT", "0"), ("GCM_INTERACTIVE", "never"), ("GH_PROMPT_DISABLED", "1")];
        let mut env = gate_environment(policy);
        env.retain(|(name, _)| !name.as_encoded_bytes().ends_with(b"_TOKEN"));
        env.extend(no_prompts.map(|(name, value)| (name.into(), value.into())));
        Self { search_path: credential_search_path(policy), env }
    }

    /// Returns GitHub's servers. Most projects need them for their dependencies, whatever their remotes are.
    pub async fn github_servers(&self) -> Vec<FoundServer> {
        let login = self.login_for(&format!("https://{GITHUB}")).await;
        let forge = |takes_pushes, env| ServerRole::Forge { login: login.clone(), takes_pushes, env };
        let of_github =
            [("github", GITHUB, forge(true, None)), ("github_api", "api.github.com", forge(false, Some("GH_TOKEN")))];
        let downloads = GITHUB_DOWNLOADS.map(|(name, host)| (name, host, ServerRole::Downloads(None)));
        Vec::from_iter(of_github.into_iter().chain(downloads).map(|(name, host, role)| FoundServer {
            name: name.to_owned(),
            base_url: format!("https://{host}"),
            ca: None,
            role,
            named_by: None,
        }))
    }

    /// Returns the servers of the project's remotes.
    pub async fn remote_servers(&self, project: Option<&Path>) -> Vec<FoundServer> {
        let mut servers = Vec::new();
        for remote in self.remotes_of(project).await {
            servers.extend(self.server_of(remote).await);
        }
        servers
    }

    /// Returns whether git knows the user's name and email address outside any repository.
    pub async fn has_git_identity(&self) -> bool {
        let identity = self.output_of(&["git", "config", "--global", "--includes", "--list"], "").await;
        let has = |key| identity.iter().flat_map(|text| text.lines()).any(|line| line.starts_with(key));
        has("user.name=") && has("user.email=") || has("includeif.")
    }

    /// Reads the repository's config as a plain file, so that nothing in it is run or included.
    async fn remotes_of(&self, project: Option<&Path>) -> Vec<RemoteAddress> {
        let file = project.map(|project| project.join(".git/config")).filter(|file| file.is_file());
        let Some(file) = file.as_deref().and_then(Path::to_str) else { return Vec::new() };
        let command = ["git", "config", "--file", file, "--no-includes", "--null", "--get-regexp", r"^remote\..*url$"];
        let listing = self.output_of(&command, "").await.unwrap_or_default();
        let mut remotes = Vec::new();
        for (_, url) in listing.split('\0').filter_map(|entry| entry.split_once('\n')).take(MAX_REMOTES) {
            remotes.extend(RemoteAddress::parse(url).filter(|remote| !remotes.contains(remote)));
        }
        remotes
    }

    async fn server_of(&self, RemoteAddress { origin, ssh }: RemoteAddress) -> Option<FoundServer> {
        let (host, address) = (origin.host_str()?, origin.origin().ascii_serialization());
        let login = self.login_for(&address).await;
        let is_public = PUBLIC_FORGES.iter().any(|forge| address == format!("https://{forge}"));
        // The sandbox sends an ssh remote of the usual form to its host's upstream, so a token serves for it too.
        let is_usual = |start: &str| start == format!("git@{host}:") || start == format!("ssh://git@{host}/");
        let mut server = match ssh {
            // Only this owner's repositories use ssh, so that a public one can still be cloned with no key.
            Some((start, owner)) if login.is_none() || !is_usual(&start) => {
                let start = if owner.is_empty() { start } else { format!("{start}{owner}/") };
                let server = FoundServer::at(&origin.join(&format!("/{owner}")).ok()?, ServerRole::Ssh(start));
                FoundServer {
                    name: name_of(&format!("{host}_{}", if owner.is_empty() { "ssh" } else { &owner })),
                    ..server
                }
            }
            _ => {
                let env =
                    login.as_ref().filter(|login| host != GITHUB && login.command.iter().any(|word| word == "auth"));
                let role = ServerRole::Forge { env: env.map(|_| "GH_ENTERPRISE_TOKEN"), login, takes_pushes: true };
                let asking = ["git", "config", "--global", "--type=path", "--get-urlmatch", "http.sslCAInfo", &address];
                let ca = std::env::var("GIT_SSL_CAINFO").ok().or(self.output_of(&asking, "").await);
                let ca =
                    ca.map(|ca| ca.trim().to_owned()).filter(|ca| ca.starts_with('/') && origin.scheme() == "https");
                FoundServer { ca, ..FoundServer::at(&origin, role) }
            }
        };
        server.named_by = (!is_public).then(|| ".git/config".to_owned());
        Some(server)
    }

    /// Finds a command that prints the user's token for exactly this server. The token itself is not kept.
    async fn login_for(&self, origin: &str) -> Option<FoundLogin> {
        let (scheme, host) = origin.split_once("://")?;
        let found =
            |name, command: &[&str]| FoundLogin { name, command: command.iter().map(|&it| it.into()).collect() };
        let gh = ["gh", "auth", "token", "--hostname", host];
        if scheme == "https" && self.output_of(&gh, "").await.is_some_and(|token| !token.trim().is_empty()) {
            return Some(found(if host == GITHUB { "gh".to_owned() } else { format!("gh_{}", name_of(host)) }, &gh));
        }
        let git = ["git", "credential", "fill"];
        let answer = self.output_of(&git, &format!("protocol={scheme}\nhost={host}\n\n")).await?;
        let has_password = answer.lines().any(|line| line.strip_prefix("password=").is_some_and(|it| !it.is_empty()));
        has_password.then(|| found("git".to_owned(), &git))
    }

    /// Returns what a command prints, if it succeeds in time. It runs outside any repository.
    async fn output_of(&self, command: &[&str], input: &str) -> Option<String> {
        let (program, args) = command.split_first()?;
        let mut stdin = tempfile::tempfile().ok()?;
        stdin.write_all(input.as_bytes()).and_then(|()| stdin.rewind()).ok()?;
        let mut command = tokio::process::Command::new(find_program(program.as_ref(), Some(&self.search_path))?);
        command.args(args).env_clear().envs(self.env.iter().cloned()).current_dir("/");
        let running = command.stdin(stdin).stderr(Stdio::null()).kill_on_drop(true).output();
        let output = tokio::time::timeout(TIMEOUT, running).await.ok()?.ok()?;
        String::from_utf8(output.stdout).ok().filter(|_| output.status.success())
    }
}

impl RemoteAddress {
    /// Reads an address such as `https://host/team/app`, `ssh://git@host:2222/team/app` or `git@host:team/app`. Returns
    /// `None` for a local path, and for any other kind of address.
    fn parse(remote: &str) -> Option<Self> {
        let is_plain = |text: &str| {
            text.starts_with(|first: char| first.is_ascii_alphanumeric())
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
        };
        let (user, host, start, path) = if remote.contains("://") {
            let url = Url::parse(remote).ok()?;
            if ["http", "https"].contains(&url.scheme()) {
                return Some(Self { origin: url.origin().ascii_serialization().parse().ok()?, ssh: None });
            }
            let host = url.host_str().filter(|_| url.scheme() == "ssh")?.to_owned();
            let user = Some(url.username()).filter(|user| !user.is_empty()).map(str::to_owned);
            let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
            let start = format!("ssh://{}{host}{port}/", user.as_ref().map(|it| format!("{it}@")).unwrap_or_default());
            (user, host, start, url.path().trim_start_matches('/').to_owned())
        } else {
            let (server, path) = remote.split_once(':').filter(|(_, path)| !path.starts_with(':'))?;
            let (user, host) = server.split_once('@').map_or((None, server), |(user, host)| (Some(user.into()), host));
            let start = format!("{server}:{}", if path.starts_with('/') { "/" } else { "" });
            (user, host.to_owned(), start, path.trim_start_matches('/').to_owned())
        };
        if !is_plain(&host) || user.is_some_and(|user| !is_plain(&user)) {
            return None;
        }
        let owner = path.split_once('/').map(|(owner, _)| owner).filter(|it| is_plain(it.trim_start_matches('~')));
        Some(Self { origin: format!("https://{host}").parse().ok()?, ssh: Some((start, owner.unwrap_or("").into())) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remote_gives_its_server_and_never_its_token() {
        let read = |remote| RemoteAddress::parse(remote).map(|it| (it.origin.to_string(), it.ssh));
        let ssh = |start: &str, owner: &str| Some(("https://h.example/".into(), Some((start.into(), owner.into()))));
        assert_eq!(read("https://me:token@h.example:8443/o/r?t=1"), Some(("https://h.example:8443/".into(), None)));
        assert_eq!(read("git@h.example:o/r.git"), ssh("git@h.example:", "o"));
        assert_eq!(read("h.example:/srv/git/r.git"), ssh("h.example:/", "srv"));
        assert_eq!(read("ssh://me:token@h.example:2222/r.git"), ssh("ssh://me@h.example:2222/", ""));
        for other in ["../r", "/a:b", "file:///r", "ext::sh -c x", "-oProxyCommand=x:r", "git://h.example/r"] {
            assert_eq!(read(other), None, "{other}");
        }
    }
}
