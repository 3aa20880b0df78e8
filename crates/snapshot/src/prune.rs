//! Chooses the steps whose snapshots stay. Newer steps come first, and a run's first step comes before its others.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::{Duration, SystemTime};

use crate::error::SnapshotError;
use crate::limits::SnapshotLimits;
use crate::objects::{ObjectStore, SnapshotId};
use crate::steps::KeptStep;
use crate::tree::read_tree;

const INTERIM_AGE: Duration = Duration::from_hours(24);

/// The objects that the chosen snapshots reach, and the space that they take.
pub(crate) struct UsedObjects<'a> {
    objects: &'a ObjectStore,
    pub ids: HashSet<SnapshotId>,
    bytes: u64,
}

impl<'a> UsedObjects<'a> {
    pub fn new(objects: &'a ObjectStore) -> Self {
        Self { objects, ids: HashSet::new(), bytes: 0 }
    }

    /// Adds snapshots, unless that would take more than `max_bytes` in all. Returns whether they were added.
    pub fn add(
        &mut self,
        snapshots: impl IntoIterator<Item = SnapshotId>,
        max_bytes: u64,
    ) -> Result<bool, SnapshotError> {
        let (mut waiting, mut added) = (Vec::from_iter(snapshots.into_iter().map(|id| (id, true))), HashSet::new());
        let mut bytes = self.bytes;
        while let Some((id, is_tree)) = waiting.pop() {
            if self.ids.contains(&id) || !added.insert(id) {
                continue;
            }
            bytes += self.objects.space_of(id).unwrap_or_default();
            match is_tree.then(|| read_tree(self.objects, id)) {
                Some(Ok(listing)) => waiting.extend(listing.values().map(|entry| (entry.id, entry.is_folder()))),
                // What is left of a damaged snapshot stays, and the damaged tree goes so that it can be written again.
                Some(Err(SnapshotError::Missing)) => drop(added.remove(&id)),
                Some(Err(error)) => return Err(error),
                None => {}
            }
        }
        if bytes <= max_bytes {
            self.ids.extend(added);
            self.bytes = bytes;
        }
        Ok(bytes <= max_bytes)
    }
}

/// Returns the steps that stay, oldest first, and adds their snapshots to `used`. None is older than `max_age`.
pub(crate) fn choose_steps(
    steps: &[KeptStep],
    limits: &SnapshotLimits,
    max_age: Duration,
    now: SystemTime,
    used: &mut UsedObjects<'_>,
) -> Result<Vec<KeptStep>, SnapshotError> {
    let mut firsts = HashMap::new();
    for (position, step) in steps.iter().enumerate() {
        firsts.entry(step.run.as_str()).or_insert((position, step));
    }
    let (mut chosen, mut has_room_for_others) = (BTreeSet::new(), true);
    for (position, step) in steps.iter().enumerate().rev() {
        let first = firsts.remove(step.run.as_str()).map(|(position, first)| (position, first, true));
        for (position, step, is_first) in first.into_iter().chain([(position, step, false)]) {
            let age_limit = max_age.min(if is_first { limits.first_step_age } else { limits.step_age });
            let is_candidate = age_of(step, now) < age_limit && (is_first || has_room_for_others);
            if !is_candidate || chosen.contains(&position) || chosen.len() >= limits.steps {
                continue;
            }
            // The latest step and the first of its run stay, whatever they take.
            let max_bytes = if chosen.len() < 2 { u64::MAX } else { limits.store_bytes };
            if used.add(step.after.into_iter().chain([step.before]), max_bytes)? {
                chosen.insert(position);
            } else {
                has_room_for_others = false;
            }
        }
    }
    Ok(chosen.into_iter().filter_map(|position| steps.get(position).cloned()).collect())
}

/// Returns the interim steps that stay, oldest first. They get only the room that `steps` have left.
pub(crate) fn choose_interims(
    interims: Vec<KeptStep>,
    steps: &[KeptStep],
    limits: &SnapshotLimits,
    now: SystemTime,
    used: &mut UsedObjects<'_>,
) -> Result<Vec<KeptStep>, SnapshotError> {
    let kept = HashSet::<_>::from_iter(steps.iter().map(|step| step.action));
    let is_candidate = |step: &KeptStep| kept.contains(&step.recorded_action()) && age_of(step, now) < INTERIM_AGE;
    let mut chosen = Vec::new();
    for step in interims.into_iter().rev().filter(is_candidate).take(limits.steps) {
        if !used.add(step.after.into_iter().chain([step.before]), limits.store_bytes)? {
            break;
        }
        chosen.push(step);
    }
    chosen.reverse();
    Ok(chosen)
}

pub(crate) fn age_of(step: &KeptStep, now: SystemTime) -> Duration {
    now.duration_since(step.at).unwrap_or_default()
}
