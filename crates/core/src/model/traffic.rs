//! Defines the arguments of the calls that the sandbox's proxy makes out of a program's HTTP requests and git pushes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::words::words;

/// The arguments of a read or a write that fits no registered tool. They are the whole request that will be sent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RequestArguments {
    /// The scheme, host and port, for a host that is not an upstream.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
    pub method: String,
    /// The percent-encoded path. For an upstream, it is the part that follows the path of `base_url`.
    pub path: String,
    /// The percent-encoded query without its `?`. It is empty if the request has no query.
    pub query: String,
    /// The headers, by their names in lower case. The gate adds the framing headers and the credential.
    pub headers: BTreeMap<String, String>,
    pub body: ProxiedBody,
    /// The names of the GraphQL mutations that the request asks for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mutations: Vec<String>,
}

/// The body of a request from a sandbox.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum ProxiedBody {
    /// The exact text of the body. It is empty if the request has no body.
    Text(String),
    Upload(Upload),
}

/// The description of a body that is too large to show, or is not text. The gate keeps the bytes only while the request
/// is open, and sends them only if they have this digest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Upload {
    /// The media type that the program declared.
    #[serde(rename = "type")]
    pub media_type: String,
    pub bytes: u64,
    pub sha256: String,
    /// The kind of well-known secret that the body contains, such as "a GitHub token".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
}

/// The arguments of a git push. The gate works them out from the pushed objects, and not from what the program claims.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PushArguments {
    /// The repository's path after the upstream's `base_url`, such as `team/app.git`.
    pub repository: String,
    /// The values of git's `--push-option`.
    pub options: Vec<String>,
    /// Whether the server must update all the refs or none.
    #[serde(default)]
    pub atomic: bool,
    pub updates: Vec<RefUpdate>,
    /// The commits that the push brings, newest first, and then those that it adds to a ref from elsewhere on the server.
    /// The list may be shorter than `commit_count`.
    pub commits: Vec<PushedCommit>,
    pub commit_count: usize,
    /// The paths that any of those commits touches, and those that a `force` changes. The list may be shorter than
    /// `file_count`.
    pub files: Vec<String>,
    pub file_count: usize,
    /// The kind of well-known secret that the push adds, such as "a GitHub token".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
}

/// The change that a push makes to one branch, tag or other ref.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RefUpdate {
    #[serde(rename = "ref")]
    pub name: String,
    /// The object that the ref points to before the push. It is all zeros for a new ref.
    pub old: String,
    /// The object that the ref points to after the push. It is all zeros for a deleted ref.
    pub new: String,
    pub kind: UpdateKind,
    /// The number of commits that a `force` or a `delete` takes from the ref, if the gate could count them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost_commits: Option<u64>,
}

words! {
    /// What a push does to a ref. An update that cannot be shown to be a `fast_forward` is a `force`.
    pub enum UpdateKind {
        Create = "create",
        FastForward = "fast_forward",
        Force = "force",
        Delete = "delete",
    }
}

/// One commit of a push, as a reviewer sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PushedCommit {
    pub id: String,
    pub author: String,
    pub subject: String,
    /// Whether the server already has the commit, under another ref.
    #[serde(default)]
    pub on_server: bool,
}

impl ProxiedBody {
    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Text(text) if text.is_empty())
    }
}
