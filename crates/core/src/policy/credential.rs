//! Compiles the `credentials` section, which says where each credential comes from and which header carries it. The
//! secrets themselves are never in the policy.

use std::collections::BTreeMap;

use super::diagnostic::{Diagnostics, KeyPath};
use super::file::{ClientAuth, CredentialFile, OAuth2File, SecretRef, VaultFile};
use super::program::Program;
use super::sign_in::SignInRules;
use super::upstream::ServerAddress;
use crate::policy::request::{is_http_token, is_reserved_header};

/// The placeholder in a Vault path that is replaced with the tool's `credential_scope`.
const SCOPE_PLACEHOLDER: &str = "{scope}";

/// The description of how to obtain a credential and send it to an upstream.
#[derive(Clone, Debug)]
pub struct Credential {
    pub issuer: CredentialSource,
    /// The name of the HTTP header that carries the credential, in lower case.
    pub header: String,
    pub scheme: CredentialScheme,
}

/// The way in which a credential is written in its header.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CredentialScheme {
    /// The credential follows this text, such as `"Bearer "` with its trailing space. The text may be empty.
    Prefix(String),
    /// The credential is a password for HTTP Basic authentication. If the policy names no user, Git does.
    Basic { username: Option<String> },
}

/// The source from which the gate obtains a credential.
#[derive(Clone, Debug)]
pub enum CredentialSource {
    Static(SecretRef),
    OAuth2(OAuth2),
    Vault(Vault),
    /// The gate signs a new JWT for each request.
    Grant {
        audience: String,
    },
    Command(CredentialCommand),
    SignIn(SignInRules),
}

/// A program that prints a credential.
#[derive(Clone, Debug)]
pub struct CredentialCommand {
    pub program: Program,
    pub args: Vec<String>,
}

/// The settings for fetching an access token from an OAuth 2.0 server.
#[derive(Clone, Debug)]
pub struct OAuth2 {
    pub token_url: ServerAddress,
    pub client_id: String,
    pub client_secret: SecretRef,
    pub client_auth: ClientAuth,
    pub default_scope: Option<String>,
    /// The form fields of the token request that are not secret and are the same for every request.
    pub fields: Vec<(&'static str, String)>,
    pub subject_token: Option<SecretRef>,
}

/// The settings for reading a secret from a Vault server.
#[derive(Clone, Debug)]
pub struct Vault {
    pub address: ServerAddress,
    pub token: SecretRef,
    pub namespace: Option<String>,
    path: String,
    pub field: String,
}

impl Credential {
    /// Returns the secrets that the credential consists of, or that are needed to fetch it. Those in the environment of
    /// a command belong to its [`Program`].
    pub fn secrets(&self) -> Vec<&SecretRef> {
        match &self.issuer {
            CredentialSource::Static(secret) | CredentialSource::Vault(Vault { token: secret, .. }) => vec![secret],
            CredentialSource::OAuth2(oauth) => [&oauth.client_secret].into_iter().chain(&oauth.subject_token).collect(),
            CredentialSource::SignIn(rules) => Vec::from_iter(&rules.client_secret),
            CredentialSource::Grant { .. } | CredentialSource::Command(_) => Vec::new(),
        }
    }

    /// Returns the address of the server that issues the credential, if a server does.
    pub fn address(&self) -> Option<&ServerAddress> {
        match &self.issuer {
            CredentialSource::OAuth2(OAuth2 { token_url: address, .. })
            | CredentialSource::Vault(Vault { address, .. }) => Some(address),
            CredentialSource::Static(_)
            | CredentialSource::Grant { .. }
            | CredentialSource::Command(_)
            | CredentialSource::SignIn(_) => None,
        }
    }

    /// Returns the command that prints the credential, if a command does.
    pub fn command(&self) -> Option<&CredentialCommand> {
        if let CredentialSource::Command(command) = &self.issuer { Some(command) } else { None }
    }

    /// Returns the settings of the sign-in that gives the credential, if a sign-in does.
    pub fn sign_in(&self) -> Option<&SignInRules> {
        if let CredentialSource::SignIn(rules) = &self.issuer { Some(rules) } else { None }
    }

    /// Returns true if the credential cannot be fetched without a scope.
    pub fn needs_scope(&self) -> bool {
        matches!(&self.issuer, CredentialSource::Vault(vault) if vault.path.contains(SCOPE_PLACEHOLDER))
    }

    /// Returns true if a scope affects which credential is fetched.
    pub fn uses_scope(&self) -> bool {
        self.needs_scope() || matches!(self.issuer, CredentialSource::OAuth2(_) | CredentialSource::Grant { .. })
    }
}

impl CredentialCommand {
    /// Returns true if the command is `git credential fill`, which must be told which server the credential is for.
    pub fn is_git_credential_fill(&self) -> bool {
        let is_git = self.program.name.rsplit('/').next() == Some("git");
        is_git && matches!(self.args.as_slice(), [.., command, action] if command == "credential" && action == "fill")
    }
}

impl Vault {
    /// Returns the secret's path in Vault, with `{scope}` filled in.
    pub fn path(&self, scope: Option<&str>) -> String {
        self.path.replace(SCOPE_PLACEHOLDER, scope.unwrap_or_default())
    }
}

pub(super) fn compile(
    files: &BTreeMap<String, CredentialFile>,
    diagnostics: &mut Diagnostics<'_>,
) -> BTreeMap<String, Credential> {
    let compiled = |(name, file): (&String, _)| {
        Some((name.clone(), compile_credential(file, &KeyPath::section("credentials").at(name), diagnostics)?))
    };
    files.iter().filter_map(compiled).collect()
}

fn compile_credential(
    file: &CredentialFile,
    key_path: &KeyPath,
    diagnostics: &mut Diagnostics<'_>,
) -> Option<Credential> {
    let issuer = match (&file.r#static, &file.oauth2, &file.vault, &file.grant, &file.command, &file.sign_in) {
        (Some(secret), None, None, None, None, None) => CredentialSource::Static(secret.clone()),
        (None, Some(file), None, None, None, None) => {
            CredentialSource::OAuth2(compile_oauth2(file, &key_path.at("oauth2"), diagnostics)?)
        }
        (None, None, Some(file), None, None, None) => {
            CredentialSource::Vault(compile_vault(file, &key_path.at("vault"), diagnostics)?)
        }
        (None, None, None, Some(grant), None, None) => CredentialSource::Grant { audience: grant.audience.clone() },
        (None, None, None, None, None, Some(file)) => {
            CredentialSource::SignIn(SignInRules::compile(file, &key_path.at("sign_in"), diagnostics))
        }
        (None, None, None, None, Some(words), None) => {
            CredentialSource::Command(compile_command(words, file, key_path, diagnostics)?)
        }
        _ => {
            diagnostics.error(
                key_path,
                "a credential needs exactly one source",
                "give `static`, `oauth2`, `vault`, `grant`, `command` or `sign_in`",
            );
            return None;
        }
    };
    diagnostics.misplaced_keys(
        key_path,
        [("env", file.command.is_none() && !file.env.is_empty())],
        "without `command`",
    );
    let is_sign_in = file.sign_in.is_some();
    let of_other_sources = [("username", is_sign_in && file.username.is_some())];
    diagnostics.misplaced_keys(key_path, of_other_sources, "with `sign_in`");
    let header = file.header.as_deref().unwrap_or("authorization").to_ascii_lowercase();
    if !is_http_token(&header) || is_reserved_header(&header) {
        diagnostics.error(
            &key_path.at("header"),
            "this header cannot carry a credential",
            "write a name such as X-Api-Key",
        );
    }
    let scheme = compile_scheme(file, &issuer, &header, key_path, diagnostics);
    Some(Credential { issuer, header, scheme })
}

fn compile_scheme(
    file: &CredentialFile,
    issuer: &CredentialSource,
    header: &str,
    key_path: &KeyPath,
    diagnostics: &mut Diagnostics<'_>,
) -> CredentialScheme {
    let is_basic = file.scheme.as_ref().map(|scheme| scheme.eq_ignore_ascii_case("basic"));
    if let Some(username) = &file.username {
        diagnostics.misplaced_keys(key_path, [("scheme", is_basic == Some(false))], "with `username`");
        if username.contains(':') || username.contains(char::is_control) {
            let hint = "write only the name here, because the credential is its password";
            diagnostics.error(&key_path.at("username"), "a user name may not hold `:` or a control character", hint);
        }
        return CredentialScheme::Basic { username: Some(username.clone()) };
    }
    if is_basic == Some(true) && matches!(issuer, CredentialSource::Command(it) if it.is_git_credential_fill()) {
        return CredentialScheme::Basic { username: None };
    }
    let scheme = file.scheme.as_deref().unwrap_or(if header == "authorization" { "Bearer" } else { "" });
    if !scheme.is_empty() && !is_http_token(scheme) {
        diagnostics.error(
            &key_path.at("scheme"),
            "`scheme` must be one word",
            "write one such as Basic, or \"\" for none",
        );
    }
    CredentialScheme::Prefix(if scheme.is_empty() { String::new() } else { format!("{scheme} ") })
}

fn compile_command(
    words: &[String],
    file: &CredentialFile,
    key_path: &KeyPath,
    diagnostics: &mut Diagnostics<'_>,
) -> Option<CredentialCommand> {
    let is_a_name = |name: &str| name.contains('/') || !name.is_empty() && !name.contains(char::is_whitespace);
    let Some((name, args)) = words.split_first().filter(|(name, _)| is_a_name(name)) else {
        let hint = "no shell reads it, so list each word by itself, as in [gh, auth, token]";
        diagnostics.error(&key_path.at("command"), "`command` must start with the name of a program", hint);
        return None;
    };
    let program = Program::compile(name, &file.env, None, key_path, diagnostics);
    Some(CredentialCommand { program, args: args.to_vec() })
}

fn compile_oauth2(file: &OAuth2File, key_path: &KeyPath, diagnostics: &mut Diagnostics<'_>) -> Option<OAuth2> {
    let token_url = ServerAddress::compile(("token_url", &file.token_url), file.ca.as_ref(), key_path, diagnostics)?;
    token_url.warn_if_unencrypted(&key_path.at("token_url"), diagnostics);
    let mut fields = if file.subject_token.is_some() {
        let kind = file.subject_token_type.as_deref().unwrap_or("urn:ietf:params:oauth:token-type:access_token");
        vec![("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"), ("subject_token_type", kind)]
    } else {
        diagnostics.misplaced_keys(
            key_path,
            [("subject_token_type", file.subject_token_type.is_some())],
            "without `subject_token`",
        );
        vec![("grant_type", "client_credentials")]
    };
    fields.extend(file.audience.as_deref().map(|audience| ("audience", audience)));
    fields.extend(file.resource.as_deref().map(|resource| ("resource", resource)));
    Some(OAuth2 {
        token_url,
        client_id: file.client_id.clone(),
        client_secret: file.client_secret.clone(),
        client_auth: file.client_auth,
        default_scope: file.scope.clone(),
        fields: fields.into_iter().map(|(name, value)| (name, value.to_owned())).collect(),
        subject_token: file.subject_token.clone(),
    })
}

fn compile_vault(file: &VaultFile, key_path: &KeyPath, diagnostics: &mut Diagnostics<'_>) -> Option<Vault> {
    let address = ServerAddress::compile(("url", &file.url), file.ca.as_ref(), key_path, diagnostics)?;
    address.warn_if_unencrypted(&key_path.at("url"), diagnostics);
    let path = file.path.trim_matches('/').to_owned();
    if path.is_empty() || path.replace(SCOPE_PLACEHOLDER, "").contains(['{', '}', '?', '#']) {
        let hint = "write what follows /v1/, such as secret/data/billing; {scope} is the only placeholder";
        diagnostics.error(&key_path.at("path"), "this is not a path in Vault", hint);
    }
    let token = file.token.clone();
    let namespace = file.namespace.clone();
    let field = file.field.clone();
    Some(Vault { address, token, namespace, path, field })
}
