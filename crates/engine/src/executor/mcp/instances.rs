//! The instances of one MCP server. An instance is a child process or a session, and may keep state between calls, so
//! it serves only one tenant or run unless the policy says otherwise.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use tokio::time::{Instant, sleep};
use trainstop_core::policy::InstancePer;
use trainstop_core::{Digest, Run, RunId};
use trainstop_mcp::shares::ShareOwner;

use super::connection::{InstanceSettings, McpUpstreamConfig, ToolDefinitions, UpstreamTransport};
use super::supervisor::ServerInstance;
use crate::executor::credentials::CredentialProvider;

/// The most child processes of one MCP server, not counting permanent instances.
const MAX_CHILDREN: usize = 64;
/// The most HTTP sessions with one MCP server, not counting permanent instances.
const MAX_SESSIONS: usize = 256;
const MAX_IDLE: Duration = Duration::from_secs(60 * 60);
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(60);

/// The running instances of one MCP server. They are started on demand, and stopped when they have been idle for too
/// long.
pub(super) struct Instances {
    name: String,
    pub config: Arc<McpUpstreamConfig>,
    latest_tools: Arc<Mutex<ToolDefinitions>>,
    table: Mutex<InstanceTable<ServerInstance>>,
}

/// The error for a run that cannot get an instance, because the limit is reached and every instance that could be
/// stopped has a call in flight.
#[derive(Debug, thiserror::Error)]
#[error(
    "The tool's server runs at most {0} instances, and all those available to this run are busy. Try again shortly."
)]
pub(super) struct AllBusy(usize);

/// Identifies an instance by the credential that it uses and the tenant or run that it serves.
#[derive(Clone, PartialEq, Eq, Hash)]
struct InstanceKey {
    /// The name of the credential. A session is never shared between credentials.
    credential: Option<String>,
    /// The serial of the sign-in that the credential comes from. A session is never shared between sign-ins either.
    sign_in: Option<Digest>,
    owner: ShareOwner,
}

/// The table of running instances. An instance is in use while its `Arc` is held outside the table, and it stops when
/// the last `Arc` is dropped.
struct InstanceTable<T> {
    entries: HashMap<InstanceKey, InstanceEntry<T>>,
    has_timer: bool,
}

struct InstanceEntry<T> {
    instance: Arc<T>,
    used_at: Instant,
    /// Whether the instance is exempt from eviction. This is true for the gate's own instance and for that of a
    /// standing run, unless it belongs to a sign-in, which can end at any time.
    is_permanent: bool,
}

impl Instances {
    pub fn new(name: &str, config: McpUpstreamConfig) -> Arc<Self> {
        let table = Mutex::new(InstanceTable::new());
        Arc::new(Self { name: name.to_owned(), config: config.into(), latest_tools: Arc::default(), table })
    }

    /// Returns the instance that serves `run`, and starts it if necessary. With no run, this returns the instance that
    /// the gate uses for its own requests.
    pub fn get(
        self: &Arc<Self>,
        credential: Option<&Arc<CredentialProvider>>,
        run: Option<&Run>,
    ) -> Result<Arc<ServerInstance>, AllBusy> {
        let mut table = self.table();
        let key = self.key(&table, credential, run);
        if let Some(entry) = table.entries.get_mut(&key) {
            entry.used_at = Instant::now();
            return Ok(entry.instance.clone());
        }
        let is_permanent = key.sign_in.is_none()
            && (key.owner == ShareOwner::default() || run.is_some_and(|run| RunId::is_standing(run.id.as_str())));
        if !is_permanent {
            table.evict_if_full(
                &key,
                if let UpstreamTransport::Command(..) = self.config.transport { MAX_CHILDREN } else { MAX_SESSIONS },
            )?;
        }
        if !is_permanent && !table.has_timer {
            table.has_timer = true;
            tokio::spawn(evict_idle_periodically(Arc::downgrade(self)));
        }
        let target = InstanceSettings {
            config: self.config.clone(),
            credential: credential.cloned(),
            owner: key.owner.clone(),
            latest_tools: self.latest_tools.clone(),
            roots: Default::default(),
        };
        let instance = Arc::new(ServerInstance::start(self.name.clone(), target));
        table.entries.insert(key, InstanceEntry { instance: instance.clone(), used_at: Instant::now(), is_permanent });
        Ok(instance)
    }

    /// Returns the instance that serves `run`, if it is running. This does not reset the instance's idle time.
    pub fn find(&self, credential: Option<&Arc<CredentialProvider>>, run: &Run) -> Option<Arc<ServerInstance>> {
        let table = self.table();
        Some(table.entries.get(&self.key(&table, credential, Some(run)))?.instance.clone())
    }

    pub fn all(&self) -> Vec<Arc<ServerInstance>> {
        self.table().entries.values().map(|entry| entry.instance.clone()).collect()
    }

    fn key(
        &self,
        table: &InstanceTable<ServerInstance>,
        credential: Option<&Arc<CredentialProvider>>,
        run: Option<&Run>,
    ) -> InstanceKey {
        let shared = InstanceKey {
            credential: credential.map(|credential| credential.name.clone()),
            sign_in: credential.and_then(|credential| credential.sign_in_serial()),
            owner: ShareOwner::default(),
        };
        let owner = match (run, self.config.per) {
            (Some(run), InstancePer::Run) => ShareOwner::of(run),
            (Some(run), InstancePer::Tenant) => ShareOwner { tenant: run.tenant.clone(), run: None },
            (None, _) | (_, InstancePer::Gate) => return shared,
        };
        // An HTTP server that issues no session cannot tell connections apart, so all runs can share one instance.
        let link = table.entries.get(&shared).and_then(|entry| entry.instance.connection());
        if link.is_some_and(|link| !link.client.has_state()) { shared } else { InstanceKey { owner, ..shared } }
    }

    fn table(&self) -> MutexGuard<'_, InstanceTable<ServerInstance>> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> InstanceTable<T> {
    fn new() -> Self {
        Self { entries: HashMap::new(), has_timer: false }
    }

    /// Evicts an idle instance if that is necessary to add one for `key`. The tenant with the most instances loses its
    /// least recently used instance. No tenant may have more than three quarters of `max`, so that its busy instances
    /// cannot keep another tenant out.
    fn evict_if_full(&mut self, key: &InstanceKey, max: usize) -> Result<(), AllBusy> {
        let counted = || self.entries.iter().filter(|(_, entry)| !entry.is_permanent);
        let mut counts = HashMap::<_, usize>::new();
        for (key, _) in counted() {
            *counts.entry(&key.owner.tenant).or_default() += 1;
        }
        let count_of = |key: &InstanceKey| counts.get(&key.owner.tenant).copied().unwrap_or(0);
        let has_its_share = count_of(key) >= max * 3 / 4;
        if !has_its_share && counted().count() < max {
            return Ok(());
        }
        let may_end = |(other, entry): &(&InstanceKey, &InstanceEntry<T>)| {
            !entry.is_in_use() && (!has_its_share || other.owner.tenant == key.owner.tenant)
        };
        let ending = counted().filter(may_end).min_by_key(|(other, entry)| (Reverse(count_of(other)), entry.used_at));
        let ending = ending.ok_or(AllBusy(max))?.0.clone();
        self.entries.remove(&ending);
        Ok(())
    }

    fn evict_idle(&mut self, now: Instant) {
        for entry in self.entries.values_mut().filter(|entry| entry.is_in_use()) {
            entry.used_at = now;
        }
        self.entries.retain(|_, entry| entry.is_permanent || now - entry.used_at < MAX_IDLE);
    }
}

impl<T> InstanceEntry<T> {
    fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.instance) > 1
    }
}

async fn evict_idle_periodically(instances: Weak<Instances>) {
    loop {
        sleep(IDLE_CHECK_INTERVAL).await;
        let Some(instances) = instances.upgrade() else { return };
        instances.table().evict_idle(Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Adds an instance whose value is its run's name. The first letter of the name is used as the tenant.
    fn add(table: &mut InstanceTable<String>, run: &str) -> Result<Arc<String>, AllBusy> {
        let owner = ShareOwner { tenant: Some(run[..1].to_owned()), run: Some(RunId::standing(run)) };
        let (key, instance) = (InstanceKey { credential: None, sign_in: None, owner }, Arc::new(run.to_owned()));
        table.evict_if_full(&key, 4)?;
        let latest = table.entries.values().map(|entry| entry.used_at).max().unwrap_or_else(Instant::now);
        let used_at = latest + Duration::from_secs(1);
        table.entries.insert(key, InstanceEntry { instance: instance.clone(), used_at, is_permanent: run == "own" });
        Ok(instance)
    }

    fn names(table: &InstanceTable<String>) -> Vec<&str> {
        let mut names = Vec::from_iter(table.entries.values().map(|entry| entry.instance.as_str()));
        names.sort_unstable();
        names
    }

    #[test]
    fn at_the_limit_the_largest_tenant_loses_an_instance_that_is_not_in_use() {
        let mut table = InstanceTable::new();
        let [b1, a1, a2, a3] = ["b1", "a1", "a2", "a3"].map(|run| add(&mut table, run).unwrap());
        assert!(add(&mut table, "c1").is_err());
        drop(b1);
        assert!(add(&mut table, "a4").is_err());
        drop((a2, a3));
        add(&mut table, "c1").unwrap();
        assert_eq!(names(&table), [a1.as_str(), "a3", "b1", "c1"]);
    }

    #[test]
    fn an_idle_instance_ends_unless_it_is_permanent() {
        let mut table = InstanceTable::new();
        let [_, _, busy] = ["own", "idle", "busy"].map(|run| add(&mut table, run).ok().filter(|_| run == "busy"));
        table.evict_idle(Instant::now() + MAX_IDLE / 2);
        assert_eq!(names(&table), ["busy", "idle", "own"]);
        table.evict_idle(Instant::now() + MAX_IDLE * 2);
        assert_eq!(names(&table), [busy.unwrap().as_str(), "own"]);
    }
}
