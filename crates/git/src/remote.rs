//! Defines how git reaches a repository on a server.

use std::ffi::OsString;
use std::io::Write;

use secrecy::{ExposeSecret, SecretString};
use tempfile::TempDir;

use crate::command::{GitCommand, GitOutput};
use crate::error::GitError;

const MAX_REPOSITORY_BYTES: usize = 500;

const HTTP_SETTINGS: &[&str] = &[
    "http.followRedirects=false",
    // Curl sends a request again if a connection that it reused closes without an answer. That could repeat a push, so
    // each request gets a connection of its own.
    "http.version=HTTP/1.1",
    "http.extraHeader=Connection: close",
];

/// The variables through which git and ssh find the user's own configuration and keys.
const USER_VARIABLES: &[&str] = &[
    "HOME",
    "USER",
    "LOGNAME",
    "XDG_CONFIG_HOME",
    "XDG_RUNTIME_DIR",
    "SSH_AUTH_SOCK",
    "KRB5CCNAME",
    "GIT_CONFIG_GLOBAL",
    "GIT_CONFIG_SYSTEM",
    "GIT_CONFIG_NOSYSTEM",
    "GIT_SSH",
    "GIT_SSH_COMMAND",
    "GIT_SSH_VARIANT",
];

/// A repository on a server, with the means to reach it.
pub struct GitRemote {
    url: String,
    access: RemoteAccess,
}

enum RemoteAccess {
    Http {
        /// The line of the header that carries the credential.
        header: Option<SecretString>,
        /// A folder with the only certificates to trust, in `ca.pem`.
        authority: Option<TempDir>,
        /// The URL of the proxy to use, which may hold a password.
        proxy: Option<SecretString>,
    },
    Ssh,
}

impl GitRemote {
    /// Reaches `url` with none of the user's configuration. If `ca` is given, only the certificates in that PEM text
    /// are trusted.
    pub fn http(url: &str, ca: Option<&str>) -> Result<Self, GitError> {
        let write_authority = |pem: &str| {
            let folder = tempfile::tempdir()?;
            std::fs::File::create_new(folder.path().join("ca.pem"))?.write_all(pem.as_bytes())?;
            Ok::<_, GitError>(folder)
        };
        let authority = ca.map(write_authority).transpose()?;
        Ok(Self { url: url.to_owned(), access: RemoteAccess::Http { header: None, authority, proxy: None } })
    }

    /// Reaches `repository` under a prefix such as `git@github.com:`, with the user's own git and ssh configuration.
    pub fn ssh(prefix: &str, repository: &str) -> Result<Self, GitError> {
        // The name becomes an argument of a command on the server, so only plain relative paths pass.
        let is_plain = |part: &str| {
            !matches!(part, "" | "." | "..")
                && !part.starts_with('-')
                && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-+~".contains(&byte))
        };
        if repository.len() > MAX_REPOSITORY_BYTES || !repository.split('/').all(is_plain) {
            return Err(GitError::unacceptable("the repository's name is not a plain path"));
        }
        Ok(Self { url: format!("{prefix}{repository}"), access: RemoteAccess::Ssh })
    }

    /// Sets the header that carries the credential over HTTP. It reaches git through the environment, which other
    /// accounts cannot read.
    pub fn set_header(&mut self, name: &str, value: &str) {
        if let RemoteAccess::Http { header, .. } = &mut self.access {
            *header = Some(format!("{name}: {value}").into());
        }
    }

    pub fn set_proxy(&mut self, url: &str) {
        if let RemoteAccess::Http { proxy, .. } = &mut self.access {
            *proxy = Some(url.into());
        }
    }

    pub(crate) fn url(&self) -> &str {
        &self.url
    }

    /// Lets a command reach this server. Call it before adding the command's arguments.
    pub(crate) fn connect(&self, git: GitCommand) -> GitCommand {
        let RemoteAccess::Http { header, authority, proxy } = &self.access else {
            // Ssh puts each of its questions to this program in place of the terminal, and gets no answer.
            let git =
                git.env("GIT_ALLOW_PROTOCOL", "ssh").env("SSH_ASKPASS_REQUIRE", "force").env("SSH_ASKPASS", "false");
            return USER_VARIABLES.iter().fold(git, |git, name| git.inherit(name));
        };
        let mut git = HTTP_SETTINGS.iter().fold(git, GitCommand::setting).env("GIT_ALLOW_PROTOCOL", "https:http");
        git = match proxy {
            Some(url) => git.env("all_proxy", url.expose_secret()),
            None => git.setting("http.proxy="),
        };
        if let Some(header) = header {
            git = git.env("GIT_CONFIG_COUNT", "1").env("GIT_CONFIG_KEY_0", "http.extraHeader");
            git = git.env("GIT_CONFIG_VALUE_0", header.expose_secret());
        }
        let roots: [(&str, Option<OsString>); 2] = match authority.as_ref().map(TempDir::path) {
            Some(folder) => {
                [("GIT_SSL_CAINFO", Some(folder.join("ca.pem").into())), ("GIT_SSL_CAPATH", Some(folder.into()))]
            }
            None => [
                ("GIT_SSL_CAINFO", std::env::var_os("SSL_CERT_FILE")),
                ("GIT_SSL_CAPATH", std::env::var_os("SSL_CERT_DIR")),
            ],
        };
        for (name, path) in roots {
            if let Some(path) = path {
                git = git.env(name, path);
            }
        }
        git
    }
}

/// Runs a command that reads from a server, and returns its standard output.
pub(crate) async fn read_from_server(git: GitCommand) -> Result<Vec<u8>, GitError> {
    let output = git.output().await?;
    if is_unauthorized(&output) { Err(GitError::Unauthorized) } else { output.into_stdout() }
}

/// Returns whether the server answered 401. Git then tries to ask for a user name, which it is not allowed to do.
pub(crate) fn is_unauthorized(output: &GitOutput) -> bool {
    let signs = ["fatal: could not read Username", "fatal: Authentication failed"];
    !output.status.success() && output.stderr.lines().any(|line| signs.iter().any(|sign| line.starts_with(sign)))
}
