//! The parts of the policy file that say what a program in a sandbox may send to an upstream, or to another host.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::base::words::words;
use crate::model::finding::Verdict;
use crate::values::registry::PackageRegistry;

/// Lets programs in a sandbox reach this HTTP upstream. Each of their requests becomes an action, and the gate adds the
/// upstream's credential. A request that fits a registered tool is a call of that tool. Any other request is a call of
/// `UPSTREAM_read`, `UPSTREAM_write` or `UPSTREAM_push`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProxyFile {
    /// The verdict for a request that only reads. The default is `pass`.
    pub reads: Option<Verdict>,
    /// The verdict for a git push, and for any other request that is not a read. The default is `hold`.
    pub writes: Option<HoldOrDeny>,
    /// The environment variables that hold a placeholder inside the sandbox, for programs that need some token to start.
    #[serde(default)]
    pub env: Vec<String>,
    /// The path of the GraphQL endpoint, after `base_url`. The default is `/graphql`, `/api/graphql`, and `base_url`
    /// itself if it ends in `/graphql`.
    pub graphql: Option<String>,
    /// The kind of package registry that the upstream is. A read is then held unless its path has a shape that such a
    /// registry uses. The gate knows the kinds of the main public registries.
    pub registry: Option<PackageRegistry>,
    /// The start of the repositories' ssh addresses, such as `git@github.com:` or `ssh://git@example.com:2222/`. With
    /// this key, the gate reaches the upstream's repositories with your own git and ssh instead of the credential.
    pub ssh: Option<String>,
}

words! {
    /// `hold` makes each request wait for a reviewer, and `deny` refuses it.
    pub enum HoldOrDeny {
        Hold = "hold",
        Deny = "deny",
    }
}
