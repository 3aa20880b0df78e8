//! Remembers how earlier policies configured each check, so that a replay knows which recorded findings still apply.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::base::digest::Digest;
use crate::model::call::Call;
use crate::policy::{Policy, Tool};
use crate::state::tally::tally_name;

/// How earlier policies configured each tool's stateful checks. Call `add` with each policy that was in force, oldest
/// first.
#[derive(Default)]
pub struct PolicyHistory {
    /// For each version of a tool, by its digest, the digest of the configuration of each stateful check.
    setups: HashMap<Digest, BTreeMap<String, Digest>>,
    tools: HashSet<String>,
    /// The tools of the latest policy that was added, each with its digest and the digests of its checks'
    /// configurations.
    in_force: HashMap<String, (Digest, BTreeMap<String, Digest>)>,
}

impl PolicyHistory {
    pub fn add(&mut self, policy: &Policy) {
        self.in_force.clear();
        for tool in policy.tools() {
            self.in_force.insert(tool.name.clone(), (tool.digest, tool.check_digests.clone()));
            // A tool's digest does not cover other tools' labels, so one digest can occur with different configurations
            // of a check. It is then unknown which applied to an action, so the check is dropped.
            self.setups
                .entry(tool.digest)
                .or_insert_with(|| tool.check_digests.clone())
                .retain(|check, setup| tool.check_digests.get(check) == Some(setup));
            self.tools.insert(tool.name.clone());
        }
    }

    /// Returns whether `tool` configures a check as the call's tool did when the call was made.
    pub(super) fn is_as_it_was(&self, check: &str, tool: &Tool, call: &Call) -> bool {
        let then = call.policy.and_then(|digest| self.setups.get(&digest)?.get(check));
        then.is_some() && then == tool.check_digests.get(check)
    }

    /// Returns whether the candidate configures the call's tool differently from the policy in force. If it does not,
    /// the candidate changes nothing for the call, even if the call cannot be judged.
    pub fn is_changed_by(&self, candidate: &Policy, call: &Call) -> bool {
        candidate.tool_for_call(call).is_some_and(|tool| {
            self.in_force
                .get(&tool.name)
                .is_none_or(|(digest, setups)| *digest != tool.digest || *setups != tool.check_digests)
        })
    }

    /// Returns the tool name under which to report a call. It is the name that the statistics use, except that a tool
    /// which the candidate removes keeps its own name.
    pub fn tool_name<'a>(&self, call: &'a Call, candidate: &Policy) -> &'a str {
        if self.tools.contains(&call.tool) { &call.tool } else { tally_name(candidate, call) }
    }
}
