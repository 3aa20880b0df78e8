//! Arranges a sandboxed program's request or push for a reviewer. The card on the web and the card in a terminal both
//! show this view.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::base::json;
use crate::model::traffic::{ProxiedBody, PushArguments, RefUpdate, RequestArguments, UpdateKind, Upload};
use crate::values::form::form_pairs;
use crate::values::graphql::UNKNOWN_MUTATION;

/// The headers that programs send unasked, and that do not change what a request does.
const ORDINARY_HEADERS: [&str; 8] = [
    "accept",
    "accept-charset",
    "accept-encoding",
    "accept-language",
    "cache-control",
    "git-protocol",
    "pragma",
    "user-agent",
];
/// The length above which a header is not ordinary whatever its name, since it could be there to carry data.
const MAX_ORDINARY_HEADER_BYTES: usize = 128;
/// The limits on a body that is laid out value by value. A body with more values, or deeper ones, is shown as its text.
const MAX_LAID_OUT_VALUES: usize = 5000;
const MAX_LAID_OUT_DEPTH: usize = 32;

/// What a sandboxed program asked to send.
#[derive(Debug)]
pub enum TrafficView {
    Request(RequestView),
    /// `url` is the repository's whole URL.
    Push {
        url: String,
        push: PushArguments,
    },
}

/// An HTTP request, with everything that will be sent.
#[derive(Debug)]
pub struct RequestView {
    pub method: String,
    /// The whole URL, as it will be sent.
    pub url: String,
    /// The decoded parameters of the query. The list is empty if the query has no escapes, and reads well as it is.
    pub parameters: Vec<(String, String)>,
    /// The names of the GraphQL mutations that the gate found.
    pub mutations: Vec<String>,
    /// True if the request may ask a GraphQL API for more than those.
    pub has_unknown_mutations: bool,
    /// The `Content-Type` header. It is in neither list of headers.
    pub content_type: Option<String>,
    pub body: BodyView,
    /// The headers that a reviewer should read.
    pub headers: Vec<(String, String)>,
    /// The other headers, which a card may fold away.
    pub ordinary_headers: Vec<(String, String)>,
}

/// The body of a request. A body is laid out only if that leaves nothing out, so JSON with a duplicate key stays text.
#[derive(Debug)]
pub enum BodyView {
    Empty,
    Text(String),
    Json { value: Value, text: String },
    Form { fields: Vec<(String, String)>, text: String },
    Upload(Upload),
}

impl TrafficView {
    /// Arranges the arguments of a call that came through the proxy. `base_url` is that of the call's upstream, if it has
    /// one. Returns `None` unless the view holds all of the arguments, in which case a card lists them as usual.
    pub fn of(base_url: Option<&str>, arguments: &Value) -> Option<Self> {
        if let Some(push) = read_whole::<PushArguments>(arguments) {
            return Some(Self::Push { url: format!("{}/{}", base_url?, push.repository), push });
        }
        let RequestArguments { origin, method, path, query, mut headers, body, mut mutations } = read_whole(arguments)?;
        let separator = if query.is_empty() { "" } else { "?" };
        let url = format!("{}{path}{separator}{query}", origin.as_deref().or(base_url)?);
        let parameters = form_pairs(&query).ok().filter(|_| query.contains(['%', '+'])).unwrap_or_default();
        let has_unknown_mutations = mutations.iter().any(|name| name == UNKNOWN_MUTATION);
        mutations.retain(|name| name != UNKNOWN_MUTATION);
        let content_type = headers.remove("content-type");
        let body = BodyView::of(body, content_type.as_deref().unwrap_or_default());
        let (ordinary_headers, headers) = headers.into_iter().partition(|(name, value)| {
            ORDINARY_HEADERS.contains(&name.as_str()) && value.len() <= MAX_ORDINARY_HEADER_BYTES
        });
        Some(Self::Request(RequestView {
            method,
            url,
            parameters,
            mutations,
            has_unknown_mutations,
            content_type,
            body,
            headers,
            ordinary_headers,
        }))
    }

    /// Returns one line for a list of actions. It leaves out what the action's title says.
    pub fn summary(&self) -> String {
        match self {
            Self::Push { push, .. } => {
                let updates = push.updates.iter().map(|update| format!("{} {}", update_verb(update.kind), update.name));
                Vec::from_iter(updates.chain([counted(push.commit_count as u64, "commit")])).join(", ")
            }
            Self::Request(request) if !request.mutations.is_empty() => request.mutations.join(", "),
            Self::Request(request) => match &request.body {
                BodyView::Empty => request.url.clone(),
                BodyView::Text(text) | BodyView::Json { text, .. } | BodyView::Form { text, .. } => text.clone(),
                BodyView::Upload(upload) => format!("An upload of {}", format_size(upload.bytes)),
            },
        }
    }

    /// Returns the sentences that a reviewer must read first.
    pub fn warnings(&self) -> Vec<String> {
        let of_secret = |secret: &String| format!("It contains what looks like {secret}.");
        match self {
            Self::Push { push, .. } => {
                push.updates.iter().filter_map(update_warning).chain(push.secret.iter().map(of_secret)).collect()
            }
            Self::Request(request) => {
                let unknown = "The gate cannot read all of this GraphQL request, so it may do more than it seems to.";
                let secret = if let BodyView::Upload(upload) = &request.body { upload.secret.as_ref() } else { None };
                request
                    .has_unknown_mutations
                    .then(|| unknown.to_owned())
                    .into_iter()
                    .chain(secret.map(of_secret))
                    .collect()
            }
        }
    }
}

impl BodyView {
    fn of(body: ProxiedBody, content_type: &str) -> Self {
        let text = match body {
            ProxiedBody::Upload(upload) => return Self::Upload(upload),
            ProxiedBody::Text(text) if text.is_empty() => return Self::Empty,
            ProxiedBody::Text(text) => text,
        };
        // Each value but the first follows a comma or an ampersand.
        if text.matches([',', '&']).count() >= MAX_LAID_OUT_VALUES {
            return Self::Text(text);
        }
        let is_form = content_type.to_ascii_lowercase().starts_with("application/x-www-form-urlencoded")
            && text.split('&').all(|field| field.contains('='));
        if text.trim_start().starts_with(['{', '[']) {
            return match json::parse(text.as_bytes(), MAX_LAID_OUT_DEPTH) {
                Ok(value) => Self::Json { value, text },
                Err(_) => Self::Text(text),
            };
        }
        match form_pairs(&text).ok().filter(|_| is_form) {
            Some(fields) => Self::Form { fields, text },
            None => Self::Text(text),
        }
    }
}

/// Returns the words for what a push does to a ref. The ref's name follows them.
pub fn update_verb(kind: UpdateKind) -> &'static str {
    match kind {
        UpdateKind::Create => "Creates",
        UpdateKind::FastForward => "Adds commits to",
        UpdateKind::Force => "Overwrites",
        UpdateKind::Delete => "Deletes",
    }
}

/// Returns a sentence about the commits or files of a push that its list leaves out, if there are any.
pub fn unlisted_note(listed: usize, all: usize, noun: &str) -> Option<String> {
    let rest = all.checked_sub(listed).filter(|rest| *rest > 0)?;
    Some(format!("The push has {} that the gate does not list.", counted(rest as u64, &format!("more {noun}"))))
}

/// Formats a size exactly, and also in a larger unit if that helps, such as `1.5 MB (1500000 bytes)`.
pub fn format_size(bytes: u64) -> String {
    let exact = counted(bytes, "byte");
    match [(1_000_000_000, "GB"), (1_000_000, "MB"), (1000, "kB")].into_iter().find(|(unit, _)| bytes >= *unit) {
        Some((unit, name)) => format!("{}.{} {name} ({exact})", bytes / unit, bytes % unit / (unit / 10)),
        None => exact,
    }
}

/// Returns a number with its noun, such as `1 commit` or `2 commits`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn update_warning(RefUpdate { name, kind, lost_commits, .. }: &RefUpdate) -> Option<String> {
    let what = match kind {
        UpdateKind::Create | UpdateKind::FastForward => return None,
        UpdateKind::Force => format!("This is a force push. It overwrites {name}"),
        UpdateKind::Delete => format!("This deletes {name}"),
    };
    Some(match lost_commits {
        Some(0) => format!("{what}."),
        Some(count) => format!("{what}, and {} on it may be lost.", counted(*count, "commit")),
        None => format!("{what}, and the commits on it may be lost."),
    })
}

/// Reads `arguments` as a `T`, unless that would leave anything out.
fn read_whole<T: Serialize + DeserializeOwned>(arguments: &Value) -> Option<T> {
    T::deserialize(arguments).ok().filter(|read| serde_json::to_value(read).is_ok_and(|written| written == *arguments))
}
