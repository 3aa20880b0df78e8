//! Recognizes the requests of git's smart HTTP protocol, and makes the proposals for a push.

use std::sync::Arc;

use percent_encoding::percent_decode_str;
use serde_json::json;

use super::classify::propose_without_body;
use super::proposal_of;
use super::request::ProxiedRequest;
use crate::base::problem::Problem;
use crate::calls::checked::CheckedCall;
use crate::checks::proxy::{push_denial, refusal_finding};
use crate::checks::strictest;
use crate::model::action::Action;
use crate::model::finding::{Finding, Verdict};
use crate::model::proposal::Proposal;
use crate::model::run::Run;
use crate::model::status::{Reason, Status};
use crate::model::traffic::{ProxiedBody, PushArguments};
use crate::policy::{Policy, ProxiedUpstream, Tool, TrafficKind};

const PUSH_MEDIA_TYPE: &str = "application/x-git-receive-pack-request";

/// The four kinds of request that git makes of a repository.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GitEndpoint {
    RefsForFetch,
    RefsForPush,
    Fetch,
    Push,
}

/// The repository to which a request pushes.
pub struct PushTarget<'a> {
    pub upstream: ProxiedUpstream<'a>,
    pub tool: &'a Arc<Tool>,
    /// The repository's percent-encoded path after the upstream's `base_url`.
    pub repository: String,
}

/// The completed read of a repository's refs with which git has started a push.
#[derive(Clone, Debug)]
pub struct RefsRead {
    tool: String,
    was_approved: bool,
}

/// Why the gate could not describe a push. Each text is a clause.
pub enum PushFailure {
    Malformed(String),
    /// The gate could not get the server's repository, with which it must compare the push.
    NoMirror(String),
}

impl GitEndpoint {
    /// Returns the endpoint that a request names, and its repository. `path` is the part after `base_url`.
    pub fn of<'p>(method: &str, path: &'p str, query: &str) -> Option<(Self, &'p str)> {
        let (endpoint, ending) = match (method, query) {
            ("GET", "service=git-upload-pack") => (Self::RefsForFetch, "/info/refs"),
            ("GET", "service=git-receive-pack") => (Self::RefsForPush, "/info/refs"),
            ("POST", "") if path.ends_with("/git-upload-pack") => (Self::Fetch, "/git-upload-pack"),
            ("POST", "") => (Self::Push, "/git-receive-pack"),
            _ => return None,
        };
        Some((endpoint, path.strip_suffix(ending)?.trim_start_matches('/')))
    }
}

impl RefsRead {
    /// Returns the URL of the repository to which the request starts a push, or `None` for any other request.
    pub fn repository_of(request: &ProxiedRequest) -> Option<&str> {
        let is_start = request.method == "GET";
        request.url.as_str().strip_suffix("/info/refs?service=git-receive-pack").filter(|_| is_start)
    }

    /// Returns `None` unless the action is a read that has completed.
    pub fn of(action: &Action) -> Option<Self> {
        (action.status == Status::Completed && !action.call.is_side_effect())
            .then(|| Self { tool: action.call.tool.clone(), was_approved: action.approval.is_some() })
    }

    /// Returns whether this read can stand in for the gate's own read of the same repository, under the same policy. The
    /// gate's read must still pass its checks, except that a reviewer is not asked about the repository twice.
    pub fn covers(&self, own_read: &CheckedCall) -> bool {
        own_read.call.tool == self.tool
            && match strictest(own_read.findings()) {
                Verdict::Pass => true,
                Verdict::Hold => self.was_approved,
                Verdict::Deny => false,
            }
    }
}

impl<'a> PushTarget<'a> {
    /// Returns the target of a push to an upstream, or `None` for any other request.
    ///
    /// The error is a clause about a request that a server might take as a push, although git would not write it so. As
    /// a plain write, it would get past the rules for pushes, and a reviewer would see no commits.
    pub fn of(policy: &'a Policy, request: &ProxiedRequest) -> Result<Option<Self>, String> {
        let Some(upstream) = policy.proxied_upstream_of(&request.url) else { return Ok(None) };
        let (path, query) = (upstream.path_of(&request.url).unwrap_or_default(), request.url.query());
        if let Some((GitEndpoint::Push, repository)) = GitEndpoint::of(&request.method, path, query.unwrap_or_default())
            && let Some(tool) = policy.tool(&TrafficKind::Push.tool_name(Some(upstream.name)))
        {
            return Ok(Some(Self { upstream, tool, repository: repository.to_owned() }));
        }
        let decoded = percent_decode_str(request.url.path()).decode_utf8_lossy().to_ascii_lowercase();
        let is_to_endpoint = request.method == "POST" && decoded.trim_end_matches('/').ends_with("/git-receive-pack");
        if is_to_endpoint || request.media_type().starts_with(PUSH_MEDIA_TYPE) {
            return Err("it looks like a git push, but is not written as git writes one".to_owned());
        }
        Ok(None)
    }

    /// Returns the proposal that records and refuses a push that the run may not make at all. The gate asks this before
    /// it fetches the repository, so that such a run cannot make it use the credential.
    pub fn refuse_run(&self, policy: &Policy, run: &Run) -> Result<Option<Proposal>, Problem> {
        let denial = push_denial(policy.agent(&run.agent), run, self.tool, self.upstream.rules);
        denial.map(|denial| self.refusal(denial)).transpose()
    }

    /// Returns the proposal that records and refuses a push that the gate could not describe.
    pub fn refuse(&self, failure: PushFailure) -> Result<Proposal, Problem> {
        let (reason, message) = match failure {
            PushFailure::Malformed(clause) => {
                (Reason::MalformedRequest, format!("trainstop's sandbox refused the push, because {clause}."))
            }
            PushFailure::NoMirror(clause) => (
                Reason::UpstreamUnreachable,
                format!("The gate could not compare the push with the server's repository: {clause}. Try again."),
            ),
        };
        self.refusal(refusal_finding(reason, message))
    }

    /// Returns the repository's whole URL.
    pub fn url(&self) -> String {
        let base = self.upstream.base_url.as_str().trim_end_matches('/');
        format!("{base}/{}", self.repository).trim_end_matches('/').to_owned()
    }

    /// Returns the proposal for the request with which the gate starts to fetch the repository into its mirror. That
    /// fetch uses the credential, so it needs the checks of any other read.
    pub fn propose_mirror_read(&self, policy: &Policy, run: &Run) -> Result<Proposal, Problem> {
        let Ok(url) = format!("{}/info/refs?service=git-upload-pack", self.url()).parse() else {
            return self.refuse(PushFailure::Malformed("its repository has no URL".to_owned()));
        };
        let headers = [("git-protocol".to_owned(), "version=2".to_owned())].into();
        let request = ProxiedRequest { method: "GET".to_owned(), url, headers, body: ProxiedBody::Text(String::new()) };
        propose_without_body(policy, run, request)
    }

    /// Returns the proposal for git's probe. The probe has no commands, so it is a read.
    pub fn propose_probe(&self) -> Result<Proposal, Problem> {
        let path = format!("/{}/git-receive-pack", self.repository).replace("//", "/");
        let headers = json!({ "content-type": PUSH_MEDIA_TYPE });
        let arguments = json!({ "method": "POST", "path": path, "query": "", "headers": headers, "body": "0000" });
        proposal_of(TrafficKind::Read.tool_name(Some(self.upstream.name)), &arguments)
    }

    pub fn propose(&self, push: &PushArguments) -> Result<Proposal, Problem> {
        proposal_of(self.tool.name.clone(), push)
    }

    fn refusal(&self, denial: Finding) -> Result<Proposal, Problem> {
        let proposal = proposal_of(self.tool.name.clone(), &json!({ "repository": self.repository }))?;
        Ok(Proposal { refusal: Some(denial), ..proposal })
    }
}
