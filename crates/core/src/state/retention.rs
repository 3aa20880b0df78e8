//! How long each tool's payloads are kept. A tool that has been renamed or removed keeps the period that it last had.

use std::collections::BTreeMap;

use crate::policy::{Policy, Route};
use crate::state::record_key;
use crate::state::records::{RecordError, Records};

/// The number of days for which the payloads of each tool are kept.
pub struct Retention {
    /// Every tool that has ever been in the policy, with its own number of days if it has one.
    pub tools: BTreeMap<String, Option<u32>>,
    default: Option<u32>,
}

impl Retention {
    /// Returns the number of days for which the tool's payloads are kept, or `None` if they are kept forever.
    pub fn days(&self, tool: &str) -> Option<u32> {
        self.tools.get(tool).copied().flatten().or(self.default)
    }

    /// Returns the most days for which a snapshot may be kept. A snapshot holds what earlier steps wrote, so this is the
    /// shortest period of any tool that a coding agent could have run.
    pub fn days_for_snapshots(&self, policy: &Policy) -> Option<u32> {
        let may_be_step = |name: &&String| policy.tool(name).is_none_or(|tool| matches!(tool.route, Route::Caller));
        self.tools.keys().filter(may_be_step).filter_map(|name| self.days(name)).chain(self.default).min()
    }
}

/// Combines the retention periods in the policy with the stored periods of tools that have left it.
pub fn load_retention(policy: &Policy, records: &dyn Records) -> Result<Retention, RecordError> {
    let mut tools = record_key::known_tools().load(records)?.unwrap_or_default();
    tools.extend(policy.tools().into_iter().map(|tool| (tool.name.clone(), tool.retain_days)));
    Ok(Retention { tools, default: policy.default_retain_days })
}
