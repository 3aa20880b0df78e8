//! A tool on an MCP server. A session belongs to one credential, so a server has a connection for each.

mod link;
mod upstream;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::future::join_all;
use tokio::time::Instant;
use trainstop_core::Outcome;
use trainstop_core::decide::PERMIT_SECONDS;
use trainstop_mcp::client::Failure;

pub(crate) use self::link::Freshness;
use self::link::Target;
pub(super) use self::link::Tools;
pub(super) use self::link::Way;
use self::upstream::Upstream;
use super::credentials::{Credential, Purpose};
use super::{Errand, Sent, after_seconds};

pub(super) struct Server {
    name: String,
    way: Way,
    max_bytes: usize,
    /// By credential. Each is made when it is first wanted.
    connections: Mutex<BTreeMap<Option<String>, Arc<Upstream>>>,
}

impl Server {
    /// A child that `previous` has, set up just the same, goes on running, and so does a connection with no credential.
    pub fn new(name: &str, way: Way, max_bytes: usize, previous: Option<&Self>) -> Self {
        let same = previous.filter(|previous| previous.way == way && previous.max_bytes == max_bytes);
        let kept = same.and_then(|previous| Some((None, previous.connections().get(&None)?.clone())));
        Self { name: name.to_owned(), way, max_bytes, connections: BTreeMap::from_iter(kept).into() }
    }

    pub async fn tools(
        &self,
        credential: Option<&Arc<Credential>>,
        freshness: Freshness,
        deadline: Instant,
    ) -> Result<Tools, String> {
        self.connection(credential).tools(freshness, deadline).await.map(|(_, tools)| tools)
    }

    /// What each connection that is up last listed. It asks nothing.
    pub fn last_tools(&self) -> Vec<Tools> {
        self.connections().values().filter_map(|upstream| Some(upstream.link()?.last_tools())).collect()
    }

    pub async fn send(&self, errand: &Errand<'_>, credential: Option<&Arc<Credential>>) -> Sent {
        let upstream = self.connection(credential);
        let sent = call(&upstream, errand, credential).await;
        // A server that was restarted turns away the old session's first request. Only a read is ever sent again.
        if !errand.call.is_side_effect() && upstream.link().is_none() && matches!(sent, Err(Outcome::Refused(_))) {
            return call(&upstream, errand, credential).await;
        }
        sent
    }

    pub async fn close(&self) {
        let connections = Vec::from_iter(self.connections().values().cloned());
        join_all(connections.iter().map(|upstream| upstream.close())).await;
    }

    fn connection(&self, credential: Option<&Arc<Credential>>) -> Arc<Upstream> {
        let start = || {
            let target = Target { way: self.way.clone(), max_bytes: self.max_bytes, credential: credential.cloned() };
            Arc::new(Upstream::start(self.name.clone(), target))
        };
        self.connections().entry(credential.map(|credential| credential.name.clone())).or_insert_with(start).clone()
    }

    fn connections(&self) -> MutexGuard<'_, BTreeMap<Option<String>, Arc<Upstream>>> {
        self.connections.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn call(upstream: &Upstream, errand: &Errand<'_>, credential: Option<&Arc<Credential>>) -> Sent {
    let (tool, credential) = (errand.tool, credential.map(Arc::as_ref));
    let (pin, mut scrubber) = (tool.pin.as_ref().ok_or_else(Outcome::unreachable)?, upstream.scrubber());
    // The connection may have been made anew since the checks saw it.
    let patience = after_seconds(tool.timeout_seconds.min(PERMIT_SECONDS));
    let Ok((link, tools)) = upstream.tools(Freshness::Known, patience).await else {
        // If it could not connect for want of a credential, that is the better reason.
        errand.authorize(credential, &errand.purpose(), &mut scrubber).await?;
        return Err(Outcome::unreachable());
    };
    if tools.get(&tool.upstream_name).is_none_or(|offered| offered.digest != pin.digest) {
        return Err(Outcome::NotSent("The tool's definition changed just before the call.".to_owned()));
    }
    let request =
        link.client.prepare_call(&pin.definition, errand.call.arguments.as_raw(), errand.call.traceparent.as_deref());
    let purpose = Purpose { body: Some(request.body()), ..errand.purpose() };
    let authorization = errand.authorize(credential, &purpose, &mut scrubber).await?;
    match link.client.call_tool(request, authorization, errand.deadline()?).await {
        Ok(result) => Ok(scrubber.value(result)),
        Err(Failure::NotSent(_)) => Err(Outcome::unreachable()),
        Err(Failure::Refused(why)) => Err(Outcome::Refused(errand.quote(&scrubber.text(why)))),
        Err(Failure::Doubtful(why)) => Err(Outcome::Doubtful(errand.quote(&scrubber.text(why)))),
    }
}
