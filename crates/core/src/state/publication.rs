//! The stored facts about the policy that is in force.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::time::Timestamp;

/// Identifies the policy that is in force. Nodes compare it with their own copy to notice a change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PublishedPolicy {
    /// The number under which the policy's text is stored. It rises with each new policy.
    pub generation: u64,
    pub digest: Digest,
    /// The number of reloads that have been requested. Whenever it rises, every node reads its secrets again, even if
    /// the policy's text is unchanged.
    #[serde(default)]
    pub reloads: u64,
    /// When a start or a reload last changed the policy. The first release did not store this.
    #[serde(default)]
    pub published_at: Option<Timestamp>,
}

/// The names that the policy in force gives access to. The gate compares them with the next policy, and revokes the
/// access of each name that has been removed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AdmittedNames {
    /// The names of the agents, hosts and people, and a name for each pair of a host and one of its agents.
    pub names: BTreeSet<String>,
    /// The name of the agent that each JWT subject authenticates as.
    pub subjects: BTreeMap<String, String>,
}
