//! The reads that the gate makes itself before it decides a call: for a tool's verifiers, for its workflow's
//! `state_from`, for the old value that its rollback needs, and for its preview.
//!
//! `decide` asks for the reads and notes the resource's version. The reads run outside the writer, and their findings
//! count only if the version is unchanged when the call returns to `decide`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use crate::base::json::Json;
use crate::calls::checked::{ActionSeed, CheckedCall, ReadPermission, bind_in_environment};
use crate::calls::preview::{FoundTarget, LocalFile, PreviewReading};
use crate::checks::workflow::{self, UpstreamState};
use crate::checks::{self, ReadResult, UpstreamDefinition, rollback, verify};
use crate::model::finding::{Finding, Verdict};
use crate::model::proposal::Proposal;
use crate::policy::{Bindings, GateReadTemplate, Policy, PreviewSource, StateFrom, Tool, Verifier};

/// A request from `decide` that the gate make a call's reads and then send the call again.
#[derive(Clone, Debug)]
#[must_use]
pub struct ReadsNeeded {
    /// The version of the call's resource when the reads were requested.
    pub(crate) version: u64,
    /// The number of this attempt, counted from 1. The reads are repeated if the resource changes meanwhile.
    pub(crate) attempt: u32,
    /// The names of the checks that need a read and are not switched off by an override.
    pub(crate) checks: Vec<String>,
    /// Whether the call's target must be read for its preview.
    pub(crate) preview: bool,
}

impl ReadsNeeded {
    /// Returns the request for a preview's read alone.
    pub(crate) fn of_preview(version: u64) -> Self {
        Self { version, attempt: 1, checks: Vec::new(), preview: true }
    }
}

/// The reads that the gate must make. A read that several checks need is listed only once.
#[derive(Debug)]
#[must_use]
pub struct ReadPlan {
    needed: ReadsNeeded,
    permissions: Vec<ReadPermission>,
    /// For each check in `needed`, the index of its read in `permissions`, or `None` if the read failed its checks.
    permission_indexes: Vec<Option<usize>>,
    /// The tool that a rollback of the call would use.
    rollback_tool: Option<Arc<Tool>>,
    preview: Option<PlannedPreview>,
}

/// The part of a plan from which the call's preview will come.
#[derive(Debug)]
enum PlannedPreview {
    /// The read with this index in the plan's `permissions`.
    Read(usize),
    /// The file with this real path on the gate's own machine.
    File(PathBuf),
    /// Nothing remains to be read.
    Found(FoundTarget),
}

impl ReadPlan {
    pub fn permissions(&self) -> &[ReadPermission] {
        &self.permissions
    }

    /// Returns the real path of the file that must be read for the preview, if there is one.
    pub fn local_file(&self) -> Option<&Path> {
        if let Some(PlannedPreview::File(path)) = &self.preview { Some(path) } else { None }
    }

    /// Adds what was found at the path that `local_file` returned.
    pub fn with_local_file(self, file: LocalFile) -> Self {
        Self { preview: Some(PlannedPreview::Found(FoundTarget::from_file(file))), ..self }
    }
}

/// The results of the checks that needed a read.
#[derive(Clone, Debug)]
pub(crate) struct ReadFindings {
    pub needed: ReadsNeeded,
    pub findings: Vec<Finding>,
    /// The workflow state that the system of record reported.
    pub state: Option<UpstreamState>,
    /// The old value that a rollback would restore.
    pub before: Option<Json>,
}

impl CheckedCall {
    /// Works out which reads the checks in `order` need, and runs each read's own checks.
    pub fn plan_reads(&self, order: ReadsNeeded, policy: &Policy) -> ReadPlan {
        let (mut permissions, mut permission_indexes) = (Vec::<ReadPermission>::new(), Vec::new());
        for check in &order.checks {
            let permission =
                self.tool.as_ref().and_then(|tool| self.authorize_gate_read(read_for_check(tool, check)?, policy));
            permission_indexes.push(permission.map(|permission| add_once(&mut permissions, permission)));
        }
        let preview = self.plan_preview(order.preview, &mut permissions, policy);
        let undoing = self.tool.as_ref().and_then(|tool| policy.tool(&tool.rollback.as_ref()?.tool)).cloned();
        ReadPlan { needed: order, permissions, permission_indexes, rollback_tool: undoing, preview }
    }

    /// Plans the read for the call's preview. A preview that is not wanted yet is planned only if a check makes the
    /// same read, so that the read need not be repeated if the call turns out to wait for a reviewer.
    fn plan_preview(
        &self,
        is_wanted: bool,
        permissions: &mut Vec<ReadPermission>,
        policy: &Policy,
    ) -> Option<PlannedPreview> {
        match self.tool.as_ref()?.preview.as_ref()? {
            PreviewSource::File { argument } => is_wanted.then(|| {
                self.file_to_preview(argument, policy).map_or_else(PlannedPreview::Found, PlannedPreview::File)
            }),
            PreviewSource::Read(source) if is_wanted => Some(match self.authorize_gate_read(&source.read, policy) {
                Some(permission) => PlannedPreview::Read(add_once(permissions, permission)),
                None => PlannedPreview::Found(FoundTarget::unknown("The policy does not let the gate read it.")),
            }),
            PreviewSource::Read(source)
                if permissions.iter().any(|planned| planned.tool().name == source.read.tool) =>
            {
                position_of(&self.authorize_gate_read(&source.read, policy)?, permissions).map(PlannedPreview::Read)
            }
            PreviewSource::Read(_) => None,
        }
    }

    /// Keeps what the plan's reads found in the call's target, if the plan has a preview.
    fn keep_preview(&mut self, plan: &mut ReadPlan, read_results: &[ReadResult]) {
        let from_read = |index: usize| {
            let source = self.tool.as_ref()?.preview_read()?;
            Some(FoundTarget::from_read(source, plan.permissions.get(index)?.tool(), read_results.get(index)?))
        };
        let found = match plan.preview.take() {
            None => return,
            Some(PlannedPreview::Read(index)) => from_read(index),
            Some(PlannedPreview::File(_)) => None,
            Some(PlannedPreview::Found(found)) => Some(found),
        };
        self.preview_reading = Some(Arc::new(PreviewReading {
            found: found.unwrap_or_else(|| FoundTarget::unknown("The gate could not read it.")),
            version: plan.needed.version,
            attempts: self.preview_reading.as_ref().map_or(0, |earlier| earlier.attempts) + 1,
        }));
    }

    /// Runs the checks that were waiting for reads. `read_results` has one result for each of the plan's reads, in the
    /// same order.
    pub fn with_read_results(mut self, mut plan: ReadPlan, read_results: &[ReadResult]) -> Self {
        self.keep_preview(&mut plan, read_results);
        if plan.needed.checks.is_empty() {
            return self;
        }
        let result_for = |check: &str| {
            let (_, index) =
                plan.needed.checks.iter().zip(&plan.permission_indexes).find(|(name, _)| *name == check)?;
            Some(index.and_then(|index| read_results.get(index)).unwrap_or(&ReadResult::Failed))
        };
        let typed = self.tool.as_ref().map(|tool| tool.with_numeric_amounts(self.bindings().args));
        let bindings = Bindings { args: typed.as_deref().unwrap_or(&Value::Null), ..self.bindings() };
        let judge =
            |verifier: &Verifier| Some(verify::finding(verifier, result_for(&verifier.check_name())?, bindings));
        let mut findings = Vec::from_iter(self.tool.iter().flat_map(|tool| &tool.verifiers).filter_map(judge));
        let rollback = self.tool.as_ref().and_then(|tool| tool.rollback.as_ref()).zip(result_for(rollback::NAME));
        let (finding, before) = rollback
            .map(|(rollback, read_result)| {
                rollback::check(rollback, plan.rollback_tool.as_ref(), read_result, &self.call, self.bindings())
            })
            .unzip();
        findings.extend(finding);
        let state = self
            .tool
            .as_deref()
            .and_then(state_from)
            .zip(result_for(workflow::NAME))
            .map(|(source, read_result)| workflow::upstream_state(source, read_result));
        self.read_findings = Some(ReadFindings { needed: plan.needed, findings, state, before: before.flatten() });
        self
    }

    /// Returns permission for one of the gate's own reads, if the read passes its checks. The agent does not need
    /// access to the read's tool. The other stateless checks apply, because the agent's arguments go into the read.
    pub(crate) fn authorize_gate_read(&self, read: &GateReadTemplate, policy: &Policy) -> Option<ReadPermission> {
        let Ok(Value::Object(arguments)) = read.arguments.render(self.bindings()) else { return None };
        let proposal = Proposal::new(read.tool.clone(), arguments, None).ok()?;
        let seed = ActionSeed { id: self.call.id, salt: self.call.salt };
        let mut checked = bind_in_environment(policy, &self.call.run, &self.call.environment, &proposal, seed, None);
        let tool = checked.tool.clone()?;
        checked.user_input.clone_from(&self.user_input);
        checked.findings =
            checks::run_stateless(None, Some(&tool), UpstreamDefinition::NotAsked, &checked.call, checked.bindings());
        (checks::strictest(&checked.findings) == Verdict::Pass)
            .then(|| ReadPermission::new(checked, tool, read.timeout_seconds))
    }
}

/// Adds a read to `permissions` unless the same read is there already, and returns its index.
fn add_once(permissions: &mut Vec<ReadPermission>, permission: ReadPermission) -> usize {
    position_of(&permission, permissions).unwrap_or_else(|| {
        permissions.push(permission);
        permissions.len() - 1
    })
}

fn position_of(permission: &ReadPermission, permissions: &[ReadPermission]) -> Option<usize> {
    let identity = |read: &ReadPermission| (read.call().content, read.timeout_seconds());
    permissions.iter().position(|other| identity(other) == identity(permission))
}

/// Returns the names of the tool's checks that read from the system of record.
pub(crate) fn checks_that_read(tool: &Tool) -> impl Iterator<Item = String> {
    let others = [state_from(tool).map(|_| workflow::NAME), tool.rollback.as_ref().map(|_| rollback::NAME)];
    tool.verifiers.iter().map(Verifier::check_name).chain(others.into_iter().flatten().map(str::to_owned))
}

fn state_from(tool: &Tool) -> Option<&StateFrom> {
    tool.workflow.as_ref()?.workflow.state_from.as_ref()
}

/// Returns the read that one of the tool's checks makes.
pub(crate) fn read_for_check<'a>(tool: &'a Tool, check: &str) -> Option<&'a GateReadTemplate> {
    match check {
        workflow::NAME => state_from(tool).map(|source| &source.read),
        rollback::NAME => tool.rollback.as_ref().map(|rollback| &rollback.before),
        _ => tool.verifiers.iter().find(|verifier| verifier.check_name() == check).map(|verifier| &verifier.read),
    }
}
