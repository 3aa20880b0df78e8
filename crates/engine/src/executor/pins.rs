//! Compares the tool definitions that are pinned in the lock file with those that the upstreams offer now, and updates
//! the lock file. `trainstop pin` and `trainstop init` use this module.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use trainstop_core::Policy;
use trainstop_core::policy::{CredentialSource, LockFile, Pin};
use trainstop_store::{Store, StoreAccess};

use super::{Executor, ExecutorBuilder, GrantKey};
use crate::config::{Settings, files, store_location};
use crate::error::SetupError;

/// How long to wait for an upstream to list its tools. It allows for a server that is downloaded on its first start.
pub(crate) const LIST_TOOLS_TIMEOUT: Duration = Duration::from_secs(120);

/// Maps each upstream's name to the tools that it offers, or to the reason why they could not be listed.
pub type OfferedTools = BTreeMap<String, Result<UpstreamOffer, String>>;

/// What one upstream offers now.
#[derive(Clone, Debug, Default)]
pub struct UpstreamOffer {
    /// The tools, by the upstream's own names for them.
    pub tools: BTreeMap<String, Pin>,
    /// What the upstream has written for the model, or `None` if the connection was lost before that could be read.
    pub instructions: Option<String>,
}

/// A tool in the policy whose current definition at its upstream differs from the pinned definition, or which has no
/// pin. A change to an upstream's instructions has the same form, with `{"instructions": TEXT}` for each definition.
#[derive(Debug)]
pub struct PinChange {
    pub tool: String,
    pub upstream: String,
    pub upstream_name: String,
    pub is_instructions: bool,
    pub pinned: Option<Value>,
    /// The upstream's current definition of the tool, or `None` if the upstream does not offer the tool.
    pub offered: Option<Value>,
}

/// Connects to each of the policy's upstreams, lists its tools, and disconnects.
pub async fn list_offered_tools(policy: &Arc<Policy>, settings: &Settings) -> Result<OfferedTools, SetupError> {
    let executor = executor(policy, &settings.state, store_for_credentials(policy, settings)?.as_ref())?;
    let offers = executor.list_offered_tools(LIST_TOOLS_TIMEOUT).await;
    executor.close().await;
    Ok(offers)
}

/// Opens the store, which a gate may be using too, if a credential needs it: to sign grants, or for its sign-ins.
pub(crate) fn store_for_credentials(
    policy: &Arc<Policy>,
    settings: &Settings,
) -> Result<Option<Arc<Store>>, SetupError> {
    let mut sources = policy.credentials().values().map(|credential| &credential.issuer);
    if !sources.any(|source| matches!(source, CredentialSource::Grant { .. } | CredentialSource::SignIn(_))) {
        return Ok(None);
    }
    let store =
        Store::open(&store_location(settings), settings.key.as_ref(), StoreAccess::Maintenance, policy.clone())?;
    Ok(Some(store.into()))
}

/// Builds an executor that can be used while a gate is running on the same state folder.
pub(crate) fn executor(policy: &Arc<Policy>, state: &Path, store: Option<&Arc<Store>>) -> Result<Executor, SetupError> {
    let grants = store.map(|store| GrantKey::from_store(store)).transpose()?.map(Arc::new);
    Ok(ExecutorBuilder { policy, state, grants: grants.as_ref(), store }.build(None)?)
}

/// Returns the tools whose pin is missing or differs from `offers`. Upstreams that could not be reached are skipped.
pub fn changes(policy: &Policy, offers: &OfferedTools) -> Vec<PinChange> {
    let changed = policy.tools().into_iter().filter(|tool| tool.exposed_content().is_none()).filter_map(|tool| {
        let offered = offers.get(&tool.upstream)?.as_ref().ok()?.tools.get(&tool.upstream_name);
        offered.zip(tool.pin.as_ref()).is_none_or(|(offered, pinned)| offered.digest != pinned.digest).then(|| {
            PinChange {
                tool: tool.name.clone(),
                upstream: tool.upstream.clone(),
                upstream_name: tool.upstream_name.clone(),
                is_instructions: false,
                pinned: tool.pin.as_ref().map(|pin| pin.definition.clone()),
                offered: offered.map(|pin| pin.definition.clone()),
            }
        })
    });
    let instructions = offers.iter().filter_map(|(upstream, offer)| {
        let (pinned, offered) = (policy.lock().instructions(upstream), offer.as_ref().ok()?.instructions.as_ref()?);
        (pinned != offered).then(|| PinChange {
            tool: format!("instructions of {upstream}"),
            upstream: upstream.clone(),
            upstream_name: String::new(),
            is_instructions: true,
            pinned: Some(json!({ "instructions": pinned })).filter(|_| !pinned.is_empty()),
            offered: Some(json!({ "instructions": offered })),
        })
    });
    changed.chain(instructions).collect()
}

/// Writes the changes into the lock file, unless the policy would not load with them.
pub fn accept(policy: &Policy, config: &Path, changes: &[PinChange]) -> Result<(), SetupError> {
    let lock = with_changes(policy.lock().clone(), changes);
    policy.with_lock(&lock)?;
    files::write_lock(config, &lock)
}

/// Pins each tool that has no pin yet and that its upstream offers. Returns the policy with the new pins, or `None` if
/// there was nothing to pin.
pub fn add_missing(policy: &Policy, config: &Path, offers: &OfferedTools) -> Result<Option<Policy>, SetupError> {
    let mut missing = changes(policy, offers);
    missing.retain(|change| change.pinned.is_none() && change.offered.is_some());
    // Instructions are pinned unasked only along with an upstream's first tools. Any later text needs `trainstop pin`.
    let new_upstreams =
        missing.iter().filter(|change| !change.is_instructions && !policy.lock().knows(&change.upstream));
    let new_upstreams = Vec::from_iter(new_upstreams.map(|change| change.upstream.clone()));
    missing.retain(|change| !change.is_instructions || new_upstreams.contains(&change.upstream));
    if missing.is_empty() {
        return Ok(None);
    }
    let pinned = policy.with_lock(&with_changes(policy.lock().clone(), &missing))?;
    // The lock file may be newer than the policy in force. Pins that are already in the file are kept, and take effect
    // at the next reload.
    let on_disk = files::read_lock(config)?.as_ref().map(LockFile::parse).transpose()?.unwrap_or_default();
    missing.retain(|change| match change.is_instructions {
        true => !on_disk.knows(&change.upstream),
        false => on_disk.get(&change.upstream, &change.upstream_name).is_none(),
    });
    files::write_lock(config, &with_changes(on_disk, &missing))?;
    tracing::info!(
        "pinned {} in {}",
        missing.iter().map(|change| &*change.tool).collect::<Vec<_>>().join(", "),
        LockFile::FILE_NAME
    );
    Ok(Some(pinned))
}

/// Copies from `earlier` each pin that the policy lacks. Such pins were made by another node, and are only in that
/// node's lock file.
pub(crate) fn inherit(policy: &Arc<Policy>, earlier: &LockFile) -> Result<Arc<Policy>, SetupError> {
    let mut lock = policy.lock().clone();
    for tool in policy.unpinned_tools() {
        if let Some(definition) = earlier.get(&tool.upstream, &tool.upstream_name) {
            if !policy.lock().knows(&tool.upstream) {
                lock.set_instructions(&tool.upstream, earlier.instructions(&tool.upstream));
            }
            lock.set(&tool.upstream, &tool.upstream_name, definition.clone());
        }
    }
    Ok(if lock == *policy.lock() { policy.clone() } else { policy.with_lock(&lock)?.into() })
}

fn with_changes(mut lock: LockFile, changes: &[PinChange]) -> LockFile {
    for change in changes {
        match &change.offered {
            Some(definition) if change.is_instructions => {
                let text = definition.get("instructions").and_then(Value::as_str);
                lock.set_instructions(&change.upstream, text.unwrap_or_default());
            }
            Some(definition) => lock.set(&change.upstream, &change.upstream_name, definition.clone()),
            None => {}
        }
    }
    lock
}

impl PinChange {
    /// Returns a unified diff from the pinned definition to the offered definition.
    pub fn diff(&self) -> String {
        let text = |definition: &Option<Value>| {
            definition.clone().map_or(String::new(), |mut definition| {
                definition.sort_all_objects();
                format!("{definition:#}\n")
            })
        };
        similar::TextDiff::from_lines(text(&self.pinned), text(&self.offered))
            .unified_diff()
            .header("pinned", "offered now")
            .to_string()
    }
}
