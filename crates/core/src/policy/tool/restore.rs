//! Compiles the tool that puts a coding agent's project back as it was in a snapshot. Every policy has it, but not among
//! its tools, so no agent can call it and nothing in the policy can refer to it.

use std::sync::Arc;

use serde_json::json;

use super::{CALLER, Route, Tool, ToolCompiler, ToolEntry};
use crate::model::approval::ApprovalTerms;
use crate::model::call::RESTORE_TOOL;
use crate::model::status::Risk;
use crate::policy::diagnostic::{Diagnostics, KeyPath};

const TIMEOUT_SECONDS: u32 = 600;

impl ToolCompiler<'_> {
    /// The caller may discard the diagnostics, since the policy writes nothing about this tool.
    pub fn restore_tool(&self, diagnostics: &mut Diagnostics<'_>) -> Option<Arc<Tool>> {
        let written = json!({ "upstream": CALLER, "risk": Risk::External, "audit": { "show": [] } });
        let tool = self.compile(RESTORE_TOOL, &ToolEntry::implied(written, KeyPath::section("agents"))?, diagnostics);
        Some(Arc::new(Tool {
            route: Route::Restore,
            upstream: String::new(),
            risk: Risk::Reversible,
            // It is usually the agent's own user who puts their project back.
            approval: ApprovalTerms { quorum: 1, separation_of_duties: false, ..tool.approval },
            remember: None,
            timeout_seconds: TIMEOUT_SECONDS,
            ..tool
        }))
    }
}
