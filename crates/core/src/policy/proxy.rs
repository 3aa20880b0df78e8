//! Compiles an upstream's `proxy` key, which lets programs in a sandbox reach the upstream through the gate.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use url::Url;

use super::diagnostic::{Diagnostics, KeyPath};
use super::file::{HoldOrDeny, ProxyFile};
use super::program::validate_variable_name;
use super::upstream::{UpstreamConfig, UpstreamServer};
use crate::model::finding::Verdict;
use crate::values::registry::PackageRegistry;

/// The value that a variable in `proxy.env` has inside a sandbox. The gate never sends it on in a header.
pub const CREDENTIAL_PLACEHOLDER: &str = "trainstop-placeholder";

const USUAL_GRAPHQL_PATHS: [&str; 2] = ["/graphql", "/api/graphql"];
const PUBLIC_REGISTRIES: [(&str, PackageRegistry); 8] = [
    ("registry.npmjs.org", PackageRegistry::Npm),
    ("registry.yarnpkg.com", PackageRegistry::Npm),
    ("pypi.org", PackageRegistry::Pypi),
    ("files.pythonhosted.org", PackageRegistry::Pypi),
    ("index.crates.io", PackageRegistry::Cargo),
    ("static.crates.io", PackageRegistry::Cargo),
    ("proxy.golang.org", PackageRegistry::Go),
    ("sum.golang.org", PackageRegistry::Go),
];

/// What the policy lets sandboxed programs send to one upstream.
#[derive(Debug)]
pub struct ProxyRules {
    pub base_url: Url,
    pub reads: Verdict,
    pub writes: HoldOrDeny,
    /// The environment variables that hold [`CREDENTIAL_PLACEHOLDER`] inside a sandbox.
    pub env: Vec<String>,
    /// The paths of the GraphQL endpoints, after the path of `base_url`. A path is empty if `base_url` is the endpoint.
    pub graphql: Vec<String>,
    pub registry: Option<PackageRegistry>,
    /// The start of the repositories' ssh addresses, if the gate reaches them with ssh. It ends in `:` or `/`.
    pub ssh: Option<String>,
}

/// An upstream that has the `proxy` key.
#[derive(Clone, Copy, Debug)]
pub struct ProxiedUpstream<'a> {
    pub name: &'a str,
    pub base_url: &'a Url,
    pub rules: &'a ProxyRules,
    pub has_credential: bool,
}

impl ProxiedUpstream<'_> {
    /// Returns the part of the URL's path that follows `base_url`, or `None` if the URL is not under `base_url`.
    pub fn path_of<'u>(&self, url: &'u Url) -> Option<&'u str> {
        let rest = url.path().strip_prefix(self.base_url.path().trim_end_matches('/'))?;
        (url.origin() == self.base_url.origin() && (rest.is_empty() || rest.starts_with('/'))).then_some(rest)
    }

    /// Returns the whole paths of the GraphQL endpoints, with no slash at their ends.
    pub(crate) fn graphql_paths(&self) -> impl Iterator<Item = String> {
        let base = self.base_url.path().trim_end_matches('/');
        self.rules.graphql.iter().map(move |path| [base, path.trim_end_matches('/')].concat())
    }
}

impl super::Policy {
    pub fn proxied_upstreams(&self) -> impl Iterator<Item = ProxiedUpstream<'_>> {
        self.upstreams.iter().filter_map(|(name, upstream)| {
            let rules = upstream.proxy.as_deref()?;
            let has_credential = upstream.credential.is_some();
            Some(ProxiedUpstream { name, base_url: &rules.base_url, rules, has_credential })
        })
    }

    /// Returns the upstream to which a sandboxed program's request goes. If several upstreams share the URL's host, the
    /// one with the longest matching `base_url` is chosen.
    pub fn proxied_upstream_of(&self, url: &Url) -> Option<ProxiedUpstream<'_>> {
        let matching = self.proxied_upstreams().filter(|upstream| upstream.path_of(url).is_some());
        matching.max_by_key(|upstream| upstream.base_url.path().len())
    }

    /// Returns the name and the `base_url` of each HTTP upstream with the URL's origin, whether or not it has `proxy`.
    pub(crate) fn http_upstreams_at(&self, url: &Url) -> impl Iterator<Item = (&str, &Url)> {
        let origin = url.origin();
        self.upstreams.iter().filter_map(move |(name, upstream)| match &upstream.server {
            UpstreamServer::Http(address) if address.url.origin() == origin => Some((name.as_str(), &address.url)),
            UpstreamServer::Http(_) | UpstreamServer::McpUrl(_) | UpstreamServer::McpCommand(..) => None,
        })
    }
}

pub(super) fn compile(
    file: &ProxyFile,
    server: &UpstreamServer,
    key_path: &KeyPath,
    diagnostics: &mut Diagnostics<'_>,
) -> Option<Arc<ProxyRules>> {
    let UpstreamServer::Http(address) = server else {
        diagnostics.error(key_path, "`proxy` needs an HTTP upstream", "remove it, or give the upstream `http`");
        return None;
    };
    for (index, name) in file.env.iter().enumerate() {
        validate_variable_name(name, &key_path.at("env").at(index), "write a name such as GH_TOKEN", diagnostics);
    }
    if file.graphql.as_ref().is_some_and(|path| !path.starts_with('/') || path.contains(['?', '#'])) {
        diagnostics.error(&key_path.at("graphql"), "this is not a plain path", "write a path such as /v1/graphql");
    }
    let is_ssh_prefix = |text: &String| {
        let is_one_word = !text.starts_with('-') && text.bytes().all(|byte| byte.is_ascii_graphic());
        match text.split_once("://") {
            Some((scheme, rest)) => {
                is_one_word && scheme == "ssh" && !rest.starts_with(['-', '/']) && rest.ends_with('/')
            }
            None => {
                is_one_word
                    && text.split_once(':').is_some_and(|(host, _)| !host.is_empty() && !host.contains('/'))
                    && text.ends_with([':', '/'])
            }
        }
    };
    if file.ssh.as_ref().is_some_and(|text| !is_ssh_prefix(text)) {
        let hint = "write \"git@example.com:\" or \"ssh://git@example.com:2222/\"";
        diagnostics.error(&key_path.at("ssh"), "this is not the start of an ssh address", hint);
    }
    let public = PUBLIC_REGISTRIES.iter().find(|(host, _)| address.url.host_str() == Some(host));
    Some(Arc::new(ProxyRules {
        base_url: address.url.clone(),
        reads: file.reads.unwrap_or(Verdict::Pass),
        writes: file.writes.unwrap_or(HoldOrDeny::Hold),
        env: file.env.clone(),
        graphql: graphql_paths_after(&address.url, file.graphql.as_deref()),
        registry: file.registry.or(public.map(|(_, registry)| *registry)),
        ssh: file.ssh.clone(),
    }))
}

/// Returns the paths of the GraphQL endpoints after `base_url`. A path may also have been written whole, and `base_url`
/// may be the endpoint itself.
fn graphql_paths_after(base_url: &Url, written: Option<&str>) -> Vec<String> {
    let base = base_url.path().trim_end_matches('/');
    let named = written.map_or(USUAL_GRAPHQL_PATHS.into(), |path| vec![path]);
    let after_base = named.iter().filter_map(|path| path.strip_prefix(base));
    let after_base = after_base.filter(|rest| rest.is_empty() || rest.starts_with('/'));
    let itself = (written.is_none() && base.ends_with("/graphql")).then_some("");
    let paths = named.iter().copied().chain(after_base).chain(itself).map(|path| path.trim_end_matches('/').to_owned());
    BTreeSet::from_iter(paths).into_iter().collect()
}

/// Reports two proxied upstreams with the same `base_url`. The gate could not tell which credential a request needs.
pub(super) fn report_shared_urls(upstreams: &BTreeMap<String, UpstreamConfig>, diagnostics: &mut Diagnostics<'_>) {
    let mut names_by_url = BTreeMap::new();
    for (name, rules) in upstreams.iter().filter_map(|(name, upstream)| Some((name, upstream.proxy.as_ref()?))) {
        if let Some(other) = names_by_url.insert(rules.base_url.as_str().trim_end_matches('/'), name) {
            let message = format!("the upstream `{other}` has `proxy` and the same `base_url`");
            diagnostics.error(&KeyPath::section("upstreams").at(name).at("proxy"), message, "keep one of the two");
        }
    }
}
