//! How long each tool's payloads are kept. A tool that has been renamed or removed keeps the period that it last had.

use std::collections::BTreeMap;

use crate::policy::Policy;
use crate::records::{self, Records, Unreadable};

pub struct Retention {
    /// Each tool's own period, if it has one.
    pub tools: BTreeMap<String, Option<u32>>,
    default: Option<u32>,
}

impl Policy {
    pub fn retention(&self, records: &dyn Records) -> Result<Retention, Unreadable> {
        let mut tools = records::known_tools().load(records)?.unwrap_or_default();
        tools.extend(self.tools().into_iter().map(|tool| (tool.name.clone(), tool.retain_days)));
        Ok(Retention { tools, default: self.default_retain_days })
    }
}

impl Retention {
    /// With none, they are kept for good.
    pub fn days(&self, tool: &str) -> Option<u32> {
        self.tools.get(tool).copied().flatten().or(self.default)
    }
}
