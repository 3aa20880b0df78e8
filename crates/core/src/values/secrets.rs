//! Recognizes private keys, and the tokens of well-known services, by their published formats.
//!
//! Nothing here guesses from how random a text looks. Ids, hashes and encoded files look random too, and each wrong
//! guess would send a harmless call to a person.

use std::sync::LazyLock;

use regex::bytes::{Regex, RegexSet};

/// The format of one kind of secret.
struct SecretFormat {
    /// What a message calls the secret.
    name: &'static str,
    /// A pattern for the fixed text with which the secret starts.
    prefix: &'static str,
    /// A pattern for the rest of the secret.
    rest: &'static str,
    /// Whether the secret counts only at the start of a word. A short prefix also turns up inside other text.
    starts_a_word: bool,
}

const fn anywhere(name: &'static str, prefix: &'static str, rest: &'static str) -> SecretFormat {
    SecretFormat { name, prefix, rest, starts_a_word: false }
}

const fn as_word(name: &'static str, prefix: &'static str, rest: &'static str) -> SecretFormat {
    SecretFormat { name, prefix, rest, starts_a_word: true }
}

const FORMATS: &[SecretFormat] = &[
    // The first line of a PEM or PGP key counts only if key material follows, possibly after headers such as
    // `Proc-Type:`. The line breaks may be written as `\n`, as they are in a service account's JSON file.
    anywhere(
        "a private key",
        "PRIVATE KEY",
        r#"( BLOCK)? ?-{4,}([^[:alnum:]]|\\[nr]|<br ?/?>|[[:alpha:]-]+: [^\n\\]*)*[[:alnum:]+/]{24}"#,
    ),
    // Line numbers or file names may come before each line, as in the output of `cat -n` or `grep`.
    anywhere("a private key", "PRIVATE KEY", "( BLOCK)? ?-{4,}(?s:.){0,120}[[:alnum:]+/]{60}"),
    anywhere("a private key", "Private-Lines: ", r"\d+(\s|\\[nr])+[[:alnum:]+/]{16}"),
    anywhere("an age secret key", "AGE-SECRET-KEY-1", "[0-9A-Z]{58}"),
    anywhere(
        "an AWS secret key",
        "(ecret_access_key|ECRET_ACCESS_KEY|ecretAccessKey)",
        r#"["'\\\s:=]{1,8}[[:alnum:]+/]{40}"#,
    ),
    // A presigned URL is made to be shared. In one, a slash or the next parameter follows the key's id.
    as_word("an AWS access key", "AKIA", "[0-9A-Z]{16}($|[^[:alnum:]/%&])"),
    as_word("an AWS access key", "ASIA", "[2-7A-Z]{16}($|[^[:alnum:]/%&])"),
    as_word("a Google API key", "AIza", r"[\w-]{35}($|[^\w+/-])"),
    anywhere("a Google client secret", "GOCSPX-", r"[\w-]{28}"),
    as_word("a Google access token", r"ya29\.", r"[\w.-]{50}"),
    anywhere("a GitHub token", "gh[pousr]_", "[[:alnum:]]{36}"),
    anywhere("a GitHub token", "github_pat_", r"[[:alnum:]]{22}_?\w{36}"),
    anywhere("a GitLab token", "gl(pat|ptt|dt|rt)-", r"[\w-]{20}"),
    anywhere("a Slack token", "xox[abeprs]-", r"\d[[:alnum:]-]{19}"),
    anywhere("a Slack token", "xapp-1-", "[[:alnum:]-]{30}"),
    anywhere("a Slack webhook's URL", r"hooks\.slack\.com/services/", r"T\w+/B\w+/\w{24}"),
    as_word("a Stripe secret key", "[sr]k_live_", "[[:alnum:]]{20}"),
    anywhere("a webhook's signing secret", "whsec_", "[[:alnum:]+/]{32}"),
    as_word("an Anthropic key", "sk-ant-", r"[a-z]+\d\d-[\w-]{32}"),
    as_word("an OpenAI key", "sk-", r"((proj|svcacct|admin)-[\w-]{40}|[[:alnum:]]{48}\b)"),
    as_word("a Hugging Face token", "hf_", r"[[:alnum:]]{34}\b"),
    as_word("an npm token", "npm_", r"[[:alnum:]]{36}\b"),
    anywhere("a PyPI token", "pypi-AgE", r"[\w-]{50}"),
    anywhere("a Docker Hub token", "dckr_pat_", r"[\w-]{27}"),
    anywhere("a DigitalOcean token", "do[opr]_v1_", "[0-9a-f]{64}"),
    anywhere("a Shopify token", "shp(at|ss)_", "[[:xdigit:]]{32}"),
    as_word("a SendGrid key", r"SG\.", r"[\w-]{22}\.[\w-]{43}"),
    as_word("a Vault token", r"hv[sb]\.", r"([[:alnum:]]{24}\b|[\w-]{90})"),
];

/// This search is much quicker than the search for whole secrets, so it runs first.
static PREFIXES: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(&Vec::from_iter(FORMATS.iter().map(|format| format.prefix)).join("|")).ok());

static SECRETS: LazyLock<Option<RegexSet>> = LazyLock::new(|| {
    RegexSet::new(FORMATS.iter().map(|format| {
        let start = if format.starts_a_word { r"(^|[^[:alnum:]]|\\[nrt])" } else { "" };
        format!("(?-u){start}{}{}", format.prefix, format.rest)
    }))
    .ok()
});

/// Returns whether the text has the start of any secret. If it does not, [`find_secret`] finds nothing in it.
pub(crate) fn has_secret_prefix(text: impl AsRef<[u8]>) -> bool {
    PREFIXES.as_ref().is_none_or(|prefixes| prefixes.is_match(text.as_ref()))
}

/// Returns what a message should call a secret in the text, such as "a GitHub token", if the text has one.
pub(crate) fn find_secret(text: &str) -> Option<&'static str> {
    find_secret_in_bytes(text.as_bytes())
}

fn find_secret_in_bytes(text: &[u8]) -> Option<&'static str> {
    if !has_secret_prefix(text) {
        return None;
    }
    // The patterns are fixed and tested. If they still failed to compile, the check must not pass everything.
    let Some(secrets) = SECRETS.as_ref() else { return Some("something that may be a secret") };
    let index = secrets.matches(text).into_iter().next()?;
    FORMATS.get(index).map(|format| format.name)
}

/// Looks for a secret in a stream of bytes that is too long to hold in memory.
#[derive(Default)]
pub struct SecretScanner {
    /// The bytes that have not been searched yet, preceded by the end of those that have.
    window: Vec<u8>,
    found: Option<&'static str>,
}

impl SecretScanner {
    const WINDOW_BYTES: usize = 256 << 10;
    /// The number of bytes that two windows share. It is more than any format needs in order to be recognized.
    const OVERLAP_BYTES: usize = 1024;

    pub fn push(&mut self, bytes: &[u8]) {
        if self.found.is_some() {
            return;
        }
        self.window.extend_from_slice(bytes);
        if self.window.len() >= Self::WINDOW_BYTES {
            self.found = find_secret_in_bytes(&self.window);
            self.window.drain(..self.window.len() - Self::OVERLAP_BYTES);
        }
    }

    /// Returns what a message should call the first secret in the stream, if the stream had one.
    pub fn finish(self) -> Option<&'static str> {
        self.found.or_else(|| find_secret_in_bytes(&self.window))
    }
}
