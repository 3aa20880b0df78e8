//! A tool on an MCP server. A session belongs to one credential, so a server has a connection for each.

mod call;
mod link;
mod relay;
mod upstream;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::future::join_all;
use serde_json::Value;
use tokio::time::Instant;
use trainstop_core::Outcome;
use trainstop_core::policy::Relay;

use self::call::call;
pub(crate) use self::link::Freshness;
use self::link::Target;
pub(super) use self::link::Tools;
pub(super) use self::link::Way;
use self::upstream::Upstream;
use super::credentials::Credential;
use super::{Errand, Sent};

pub(super) struct Server {
    name: String,
    way: Way,
    relay: Vec<Relay>,
    max_bytes: usize,
    /// By credential. Each is made when it is first wanted.
    connections: Mutex<BTreeMap<Option<String>, Arc<Upstream>>>,
}

impl Server {
    /// A child that `previous` has, set up just the same, goes on running, and so does a connection with no credential.
    pub fn new(name: &str, way: Way, relay: &[Relay], max_bytes: usize, previous: Option<&Self>) -> Self {
        let same = previous
            .filter(|previous| previous.way == way && previous.relay == relay && previous.max_bytes == max_bytes);
        let kept = same.and_then(|previous| Some((None, previous.connections().get(&None)?.clone())));
        Self {
            name: name.to_owned(),
            way,
            relay: relay.to_vec(),
            max_bytes,
            connections: BTreeMap::from_iter(kept).into(),
        }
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

    pub async fn list(
        &self,
        credential: Option<&Arc<Credential>>,
        method: &str,
        field: &str,
        deadline: Instant,
    ) -> Option<Vec<Value>> {
        let upstream = self.connection(credential);
        let (link, _) = upstream.tools(Freshness::Known, deadline).await.ok()?;
        let (listed, scrubber) = (link.client.list(method, field, deadline).await, upstream.scrubber());
        let listed = listed
            .map_err(|why| {
                tracing::warn!("upstream {} fails {method}: {:.2000?}", self.name, scrubber.text(why.to_string()))
            })
            .ok()?;
        Some(listed.into_iter().map(|item| scrubber.value(item)).collect())
    }

    pub fn offer_changes(&self) -> u64 {
        let links = Vec::from_iter(self.connections().values().filter_map(|upstream| upstream.link()));
        links.iter().map(|link| link.client.signals().offer_changes()).sum()
    }

    pub async fn send(&self, errand: &Errand<'_>, credential: Option<&Arc<Credential>>) -> Sent {
        let upstream = self.connection(credential);
        let sent = call(&upstream, &self.relay, errand, credential).await;
        // A server that was restarted turns away the old session's first request. Only a read is ever sent again.
        if !errand.call.is_side_effect() && upstream.link().is_none() && matches!(sent, Err(Outcome::Refused(_))) {
            return call(&upstream, &self.relay, errand, credential).await;
        }
        sent
    }

    pub async fn close(&self) {
        let connections = Vec::from_iter(self.connections().values().cloned());
        join_all(connections.iter().map(|upstream| upstream.close())).await;
    }

    fn connection(&self, credential: Option<&Arc<Credential>>) -> Arc<Upstream> {
        let start = || {
            let target = Target {
                way: self.way.clone(),
                relay: self.relay.clone(),
                max_bytes: self.max_bytes,
                credential: credential.cloned(),
            };
            Arc::new(Upstream::start(self.name.clone(), target))
        };
        self.connections().entry(credential.map(|credential| credential.name.clone())).or_insert_with(start).clone()
    }

    fn connections(&self) -> MutexGuard<'_, BTreeMap<Option<String>, Arc<Upstream>>> {
        self.connections.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
