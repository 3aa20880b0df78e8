//! Recognizes secrets in the settings and variables that are copied into a sandbox. A wrong guess here only leaves a
//! setting out, so this guesses more freely than the check on an agent's calls does.

use trainstop_core::values::secrets::SecretScanner;

/// A name with one of these in it holds a secret, or says where one is.
const SECRET_WORDS: [&str; 12] = [
    "apikey",
    "auth",
    "cookie",
    "credential",
    "dsn",
    "extraheader",
    "jwt",
    "passphrase",
    "passw",
    "secret",
    "session",
    "token",
];
/// A name that ends with one of these does too.
const SECRET_ENDINGS: [&str; 4] = ["key", "pass", "pwd", "_pat"];
/// A run of letters and digits that is this long, and has both, is taken for a token.
const MIN_TOKEN_CHARS: usize = 20;

pub(super) fn is_secret_name(name: &str) -> bool {
    let name = name.to_lowercase().replace("authoriz", "auth").replace("author", "");
    SECRET_WORDS.iter().any(|word| name.contains(word)) || SECRET_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

pub(super) fn has_known_secret(text: &str) -> bool {
    // Every format is longer than this, and the search is slow to start.
    text.len() >= MIN_TOKEN_CHARS && {
        let mut scanner = SecretScanner::default();
        scanner.push(text.as_bytes());
        scanner.finish().is_some()
    }
}

/// Returns whether some part of the text could be a token of any service, as in the path of a private registry's URL.
pub(super) fn may_hold_token(text: &str) -> bool {
    let is_token = |word: &str| {
        word.len() >= MIN_TOKEN_CHARS && word.contains(char::is_numeric) && word.contains(char::is_alphabetic)
    };
    text.split(|letter: char| !letter.is_ascii_alphanumeric()).any(is_token) || has_known_secret(text)
}

/// Removes the user name and password from each URL in the text. Over ssh a name alone is no secret, and is kept.
pub(super) fn without_url_credentials(text: &str) -> String {
    let mut pieces = text.split("://");
    let mut cleaned = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let authority = piece.split(|letter: char| letter == '/' || letter.is_whitespace()).next().unwrap_or_default();
        let user = authority.rsplit_once('@').map(|(user, _)| user);
        let secret = user.filter(|user| user.contains(':') || !cleaned.ends_with("ssh"));
        cleaned += "://";
        cleaned += secret.and_then(|user| piece.get(user.len() + 1..)).unwrap_or(piece);
    }
    cleaned
}

/// Returns one of git's settings as the sandbox may see it, or `None` if it may not see the setting at all.
pub(super) fn public_git_setting(key: &str, value: &str) -> Option<(String, String)> {
    let (section, name) = (key.split('.').next()?, key.rsplit('.').next()?);
    let (key, value) = (without_url_credentials(key), without_url_credentials(value));
    let is_secret = section == "credential" || is_secret_name(name) && name != "signingkey";
    (!is_secret && !has_known_secret(&key) && !has_known_secret(&value)).then_some((key, value))
}
