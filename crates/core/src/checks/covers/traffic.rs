//! Works out the covers that lift a hold on a sandboxed program's request. A read is remembered by its host, or by the
//! host of the Go module that it is for, and a push by its branches. Nothing else is ever remembered.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;

use crate::checks::proxy::registry_read;
use crate::model::remembered::Cover;
use crate::model::traffic::{PushArguments, RefUpdate, UpdateKind};
use crate::policy::{ProxyRoute, Tool, TrafficKind};
use crate::values::registry::RegistryRead;

/// Returns the covers that lift `approval.required`.
pub(super) fn traffic_covers(route: &ProxyRoute, arguments: &Value) -> Option<BTreeSet<Cover>> {
    match route.kind {
        TrafficKind::Read => {
            let origin = match &route.upstream {
                Some(rules) => rules.base_url.origin().ascii_serialization(),
                None => arguments.get("origin")?.as_str()?.to_owned(),
            };
            let host = origin.strip_prefix("https://").unwrap_or(&origin).to_owned();
            Some([Cover::Host { argument: "url".to_owned(), host }].into())
        }
        TrafficKind::Push => {
            // An option can ask the server for more than the push, such as merging the branch.
            let push = PushArguments::deserialize(arguments).ok().filter(|push| push.options.is_empty())?;
            push.updates.iter().map(|update| branch_cover(&push.repository, update)).collect()
        }
        TrafficKind::Write | TrafficKind::Tunnel => None,
    }
}

/// Returns the cover that lifts the `proxy` check's hold on a Go module whose host is not well known.
pub(super) fn module_host_cover(tool: &Tool, arguments: &Value) -> Option<Cover> {
    match registry_read(tool.proxy_route()?, arguments)? {
        RegistryRead::OfModuleOn(host) => Some(Cover::Host { argument: "path".to_owned(), host }),
        RegistryRead::Usual | RegistryRead::Unusual => None,
    }
}

fn branch_cover(repository: &str, update: &RefUpdate) -> Option<Cover> {
    match update.kind {
        UpdateKind::Create | UpdateKind::FastForward => {
            let branch = update.name.strip_prefix("refs/heads/")?.to_owned();
            Some(Cover::Branch { repository: repository.to_owned(), branch })
        }
        UpdateKind::Force | UpdateKind::Delete => None,
    }
}
