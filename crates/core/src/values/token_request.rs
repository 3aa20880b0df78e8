//! Recognizes a GET that asks a server for a token.
//!
//! Some servers mint a token in answer to a GET that carries a credential. The gate can scrub only the secrets that it
//! knows, so the new token would reach the agent. Such a request is therefore a side effect.

use url::Url;

use super::url_path::path_readings;

/// The suffixes with which a path names a format or a script, and not a file to download.
const FORMATS: [&str; 7] = ["json", "xml", "php", "aspx", "jsp", "cgi", "do"];
/// The verbs with which a path asks for a token, as in `/token/refresh` and `/getToken`.
const TOKEN_VERBS: [&str; 14] = [
    "acquire", "create", "exchange", "fetch", "generate", "get", "issue", "mint", "new", "obtain", "refresh", "renew",
    "request", "rotate",
];
/// The words that name a kind of token, as in `accesstoken`. With another word, as in `jsonwebtoken`, it is only a name.
const TOKEN_KINDS: [&str; 22] = [
    "access",
    "admin",
    "api",
    "app",
    "auth",
    "authentication",
    "authorization",
    "bearer",
    "client",
    "deploy",
    "id",
    "identity",
    "jwt",
    "login",
    "personal",
    "registration",
    "sas",
    "security",
    "service",
    "session",
    "sso",
    "user",
];
/// The first segments of the paths whose only other segment is a search term, or the name of a package.
const LISTS_OF_NAMES: [&str; 4] = ["search", "topics", "simple", "crates"];
/// The parts of a forge's API, below `repos/OWNER/NAME`, in which the rest of the path is a name that a user chose.
const NAMED_BY_USERS: [&str; 13] = [
    "contents",
    "raw",
    "media",
    "readme",
    "git",
    "branches",
    "tags",
    "commits",
    "compare",
    "labels",
    "releases",
    "milestones",
    "wiki",
];
/// The pages of a forge, below `OWNER/NAME`, that show a repository's files.
const FILE_PAGES: [&str; 5] = ["raw", "blob", "tree", "src", "media"];

/// Returns whether some server would answer a GET of `url` with a new token.
pub fn asks_for_token(url: &Url) -> bool {
    let is_token_path = |reading: &Vec<String>| {
        let segments = Vec::from_iter(reading.iter().map(String::as_str));
        names_a_token(&segments) && !ends_in_a_name(&segments)
    };
    path_readings(url.path()).iter().any(is_token_path)
        || url.query_pairs().any(|(key, value)| is_token_parameter(&key.to_lowercase(), &value.to_lowercase()))
}

fn names_a_token(segments: &[&str]) -> bool {
    let Some((last, before)) = segments.split_last() else { return false };
    let last = last.rsplit_once('.').filter(|(_, format)| FORMATS.contains(format)).map_or(*last, |(stem, _)| stem);
    let is_of_sign_in = |name: &&str| ["jwt", "v2", "openid-connect"].contains(name) || name.starts_with("oauth");
    let words = before.last().into_iter().chain([&last]).flat_map(|it| it.split(|next: char| !next.is_alphanumeric()));
    match (last, Vec::from_iter(words).as_slice()) {
        ("authorize" | "authenticate" | "jwt", _) => true,
        ("auth", _) => before.last().is_some_and(is_of_sign_in),
        (_, [.., noun, verb]) if TOKEN_VERBS.contains(verb) => {
            is_word_for_token(noun.strip_suffix('s').unwrap_or(noun))
                || ["jwt", "auth", "oauth", "oauth2", "session"].contains(noun)
        }
        (_, [.., noun]) => is_word_for_token(noun),
        (_, []) => false,
    }
}

fn is_word_for_token(word: &str) -> bool {
    word.strip_suffix("token").is_some_and(|start| {
        start.is_empty()
            || TOKEN_VERBS.iter().any(|verb| start.starts_with(verb))
            || TOKEN_KINDS.iter().any(|kind| start.trim_end_matches(char::is_numeric).ends_with(kind))
    })
}

/// Recognizes OAuth's own parameters, and the actions with which AWS's query APIs give out credentials.
fn is_token_parameter(key: &str, value: &str) -> bool {
    match key {
        "grant_type" => true,
        "response_type" => value.split(' ').any(|kind| kind == "code" || kind.ends_with("token")),
        "action" => value.ends_with("token") || value.starts_with("assumerole"),
        _ => false,
    }
}

/// Returns whether the path is one at which GitHub, Gitea or GitLab serves a repository, or a file, branch or the like
/// in it, or is that of a search or a package. The last segment of such a path is only a name.
fn ends_in_a_name(segments: &[&str]) -> bool {
    let in_api = match segments {
        ["api", version, rest @ ..] | [_, "api", version, rest @ ..] if version.starts_with('v') => rest,
        [_, _, page, _, ..] if FILE_PAGES.contains(page) => return true,
        _ if segments.windows(2).any(|pair| matches!(pair, ["-", page] if FILE_PAGES.contains(page))) => return true,
        _ => segments,
    };
    match in_api {
        ["repos", _, _] => true,
        [list, _] if LISTS_OF_NAMES.contains(list) => true,
        // GitLab names a project by its path, with the slashes escaped, so some readings have several segments for it.
        ["projects", _, rest @ ..] => {
            rest.windows(3).any(|part| matches!(part, ["repository", "files" | "branches" | "tags" | "commits", _]))
        }
        ["repos", _, _, part, _, ..] => NAMED_BY_USERS.contains(part),
        _ => false,
    }
}
