//! Turns a server's entry into the policy's keys for that upstream, and keeps its secrets out of them.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};
use url::Url;

use super::client_file::real_path;
use super::env_file;
use super::secret_files::SecretFiles;
use super::secret_shapes::{is_secret, secret_part};
use super::server_entry::{ChildEntry, EntryTarget, RemoteEntry};
use super::variables::{ClientVariables, ExpandedText, is_shell_name, with_home};
use crate::cli::init::proposed_tools::unique_name;

/// The policy entries that say how to reach a server. They contain references to secrets, but never a secret itself.
pub struct UpstreamEntries {
    /// The keys and values to write under the upstream's `mcp:` key.
    pub mcp: Vec<(&'static str, Value)>,
    /// The server's entry under `credentials:`, if it needs one.
    pub credential: Option<Value>,
}

/// What is needed to write the policy's entries for one server.
pub struct ConnectionWriter<'a> {
    pub variables: &'a ClientVariables,
    pub files: SecretFiles,
    pub policy_folder: &'a Path,
}

impl UpstreamEntries {
    /// Returns the value of one of the keys under `mcp:`.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.mcp.iter().find(|(name, _)| *name == key).map(|(_, value)| value)
    }
}

impl ConnectionWriter<'_> {
    pub fn entries(&self, target: &EntryTarget) -> Result<UpstreamEntries> {
        match target {
            EntryTarget::Child(entry) => self.child(entry),
            EntryTarget::Remote(entry) => self.remote(entry),
        }
    }

    fn child(&self, entry: &ChildEntry) -> Result<UpstreamEntries> {
        let folder = self.variables.path(entry.cwd.as_deref().unwrap_or_default())?;
        ensure!(folder.is_dir(), "its `cwd`, {}, is not a folder", folder.display());
        let mut settings = entry
            .env_file
            .as_ref()
            .map(|file| env_file::read(&self.variables.path(file)?))
            .transpose()?
            .unwrap_or_default();
        for (name, text) in &entry.env {
            settings.insert(name.clone(), self.variables.setting(text)?);
        }
        let words = entry.command.iter().map(|word| self.variables.word(word, &entry.env));
        let mut words = words.collect::<Result<Vec<_>>>()?;
        let program = words.first_mut().filter(|word| !word.text.is_empty()).context("its `command` is empty")?;

        let (real, policy_folder) = (real_path(&folder), real_path(self.policy_folder));
        let cwd = (real != policy_folder).then(|| real.strip_prefix(&policy_folder).unwrap_or(&real));
        program.text = with_home(&program.text).display().to_string();
        let mut env = Map::new();
        for (name, value) in &settings {
            env.insert(name.clone(), self.files.policy_value(name, value)?);
        }
        let mut mcp = vec![("command", self.command(&words, &mut env)?)];
        mcp.extend(cwd.map(|cwd| ("cwd", cwd.to_string_lossy().into())));
        mcp.extend((!env.is_empty()).then(|| ("env", env.into())));
        Ok(UpstreamEntries { mcp, credential: None })
    }

    /// Returns the policy's `command`. A policy can pass secrets to a child only in environment variables. So a command
    /// with a secret among its arguments is wrapped in `sh -c`, which expands a variable of `env` in each one's place.
    fn command(&self, words: &[ExpandedText], env: &mut Map<String, Value>) -> Result<Value> {
        let (mut script, mut has_secret, mut previous) = ("exec".to_owned(), false, "");
        for (position, word) in words.iter().enumerate() {
            let parts = secret_part(previous, &word.text).or(word.has_secret.then_some(("", word.text.as_str())));
            previous = &word.text;
            let Some((plain, secret)) = parts else {
                script += &format!(" {}", shlex::try_quote(&word.text)?);
                continue;
            };
            let name = unique_name(format!("SECRET_ARGUMENT_{position}"), |name| env.contains_key(name));
            let variable = word.variable.clone().filter(|_| plain.is_empty());
            let value = ExpandedText { text: secret.to_owned(), variable, has_secret: true };
            let plain = if plain.is_empty() { "".into() } else { shlex::try_quote(plain)? };
            script += &format!(" {plain}\"${name}\"");
            env.insert(name.clone(), self.files.policy_value(&name, &value)?);
            has_secret = true;
        }
        if !has_secret {
            return Ok(words.iter().map(|word| word.text.as_str()).collect());
        }
        if let Some(name) = env.keys().find(|name| !is_shell_name(name)) {
            bail!(
                "its arguments hold a secret, so it would be started through `sh`, which drops the variable {name:?}"
            );
        }
        Ok(json!(["sh", "-c", script]))
    }

    /// Builds the connection for a server at a URL. Its `Authorization` header, or else the first header that holds a
    /// secret, becomes the upstream's credential. A user name and password in the URL count as that header.
    fn remote(&self, entry: &RemoteEntry) -> Result<UpstreamEntries> {
        let written = self.variables.setting(&entry.url)?;
        let mut url = Url::parse(&written.text).context("its `url` is not a URL")?;
        let mut given = Vec::from_iter(entry.headers.clone());
        let login = take_login(&mut url);
        let has_secret = written.has_secret && login.is_none();
        given.extend(login.map(|login| ("Authorization".to_owned(), format!("Basic {}", STANDARD.encode(login)))));
        ensure!(
            !has_secret && !is_secret("", url.as_str()),
            "its `url` seems to hold a key; give that as a header, or if it is none, add the server to the policy yourself"
        );
        given.sort_by_key(|(name, _)| !name.eq_ignore_ascii_case("authorization"));
        let (mut credential, mut headers) = (None, Map::new());
        for (name, text) in given {
            if credential.is_none() {
                credential = self.credential(&name, text.trim())?;
                if credential.is_some() {
                    continue;
                }
            }
            let value = self.files.policy_value(&name, &self.variables.setting(text.trim())?)?;
            headers.insert(name, value);
        }
        let mut mcp = vec![("url", url.as_str().into())];
        mcp.extend(entry.is_sse.then(|| ("transport", "sse".into())));
        mcp.extend((!headers.is_empty()).then(|| ("headers", headers.into())));
        Ok(UpstreamEntries { mcp, credential })
    }

    /// Returns the credential for a header, or `None` if the header holds no secret. The gate redacts a credential from
    /// results, which would garble them if the value were a team's name or `true`.
    fn credential(&self, header: &str, text: &str) -> Result<Option<Value>> {
        let (scheme, secret) = split_scheme(text);
        let mut secret = self.variables.setting(secret)?;
        // A variable may hold the scheme as well as the secret.
        let scheme = match split_scheme(&secret.text) {
            (inner, rest) if scheme.is_empty() && !inner.is_empty() => {
                let inner = inner.to_owned();
                secret = ExpandedText { text: rest.to_owned(), variable: None, has_secret: secret.has_secret };
                inner
            }
            _ => scheme.to_owned(),
        };
        let is_authorization = header.eq_ignore_ascii_case("authorization");
        ensure!(!(is_authorization && secret.text.is_empty()), "its {header:?} header is empty");
        secret.has_secret |= is_authorization;
        let name = format!("{header}{}", if scheme == "Bearer" { "_TOKEN" } else { "" });
        let secret = self.files.policy_value(&name, &secret)?;
        Ok(secret.is_object().then(|| json!({ "static": secret, "header": header, "scheme": scheme })))
    }
}

/// Splits a header's value into a word such as `Bearer`, which may be missing, and the rest.
fn split_scheme(value: &str) -> (&str, &str) {
    let is_word = |scheme: &str| scheme.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-');
    value.split_once(' ').filter(|(scheme, _)| is_word(scheme)).map_or(("", value), |(word, rest)| (word, rest.trim()))
}

/// Removes the user name and password from `url`, and returns them as `user:password` if there were any.
fn take_login(url: &mut Url) -> Option<Vec<u8>> {
    let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    url.set_password(None).ok()?;
    url.set_username("").ok()?;
    (login != ":").then(|| percent_decode_str(&login).collect())
}
