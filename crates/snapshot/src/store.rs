//! Holds the snapshots of one project. All the conversations in the project share it, and take turns.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use trainstop_core::ActionId;

use crate::capture::ProjectCapture;
use crate::changes::{ProjectChanges, compare};
use crate::error::SnapshotError;
use crate::folder::OpenFolder;
use crate::limits::SnapshotLimits;
use crate::node::{SeenContent, SeenNode};
use crate::objects::{ObjectStore, SnapshotId, flush};
use crate::plan::{RestoreNote, RestoreNoteKind, RestorePlan, plan_restore};
use crate::prune::{UsedObjects, age_of, choose_interims, choose_steps};
use crate::restore::apply;
use crate::scan::ProjectScan;
use crate::steps::{KeptStep, StepLog};
use crate::tracked::WantedPaths;
use crate::tree::{name_of_root, read_tree, root_named, write_tree};

/// How often a project is scanned for one snapshot, if files keep being moved while they are read.
const MAX_SCANS: usize = 3;
/// How long, and how many, snapshots stay although no step has claimed them yet.
const UNCLAIMED_AGE: Duration = Duration::from_mins(15);
const MAX_UNCLAIMED: usize = 16;
/// A store is pruned this often, and sooner if this much has been written to it.
const PRUNE_INTERVAL: Duration = Duration::from_hours(1);
const PRUNE_AFTER_BYTES: u64 = 256 << 20;
/// The most roots of which the last scan is remembered.
const MAX_SEEN_ROOTS: usize = 256;

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub id: SnapshotId,
    /// The files and folders that are not kept, because they are too large or another account keeps them private.
    pub left_out: Vec<PathBuf>,
}

/// What a restore changed, or would change.
#[derive(Clone, Debug)]
pub struct RestoreReport {
    /// The project as it was before the restore.
    pub replaced: SnapshotId,
    pub changes: ProjectChanges,
    pub notes: Vec<RestoreNote>,
}

pub struct SnapshotStore {
    project: PathBuf,
    folder: PathBuf,
    limits: SnapshotLimits,
    /// This has a lock of its own, so that looking for a step never waits for a snapshot. It is locked second.
    steps: Mutex<StepLog>,
    /// The interim steps. This is locked second too, and never together with `steps`.
    interims: Mutex<StepLog>,
    state: Mutex<SnapshotState>,
}

struct SnapshotState {
    objects: ObjectStore,
    seen: BTreeMap<PathBuf, SeenNode>,
    unclaimed: VecDeque<(SystemTime, SnapshotId)>,
    pruned_at: Option<SystemTime>,
}

/// Returns the files and folders that a snapshot of these roots would leave out for their size. It stores nothing.
pub fn too_large(roots: &[PathBuf]) -> Result<Vec<PathBuf>, SnapshotError> {
    let (roots, nodes) = scan(roots, WantedPaths::new(), &SnapshotLimits::default(), &mut BTreeMap::new())?;
    Ok(left_out_of(&roots, &nodes))
}

impl SnapshotStore {
    pub(crate) fn open(project: PathBuf, folder: PathBuf, limits: SnapshotLimits) -> Result<Self, SnapshotError> {
        let objects = ObjectStore::open(&folder)?;
        let state = SnapshotState { objects, seen: BTreeMap::new(), unclaimed: VecDeque::new(), pruned_at: None };
        let [steps, interims] = ["steps", "interims"].map(|name| StepLog::open(folder.join(name)).map(Mutex::new));
        Ok(Self { steps: steps?, interims: interims?, project, folder, limits, state: Mutex::new(state) })
    }

    /// Returns the project's root folder.
    pub fn project(&self) -> &Path {
        &self.project
    }

    /// Takes a snapshot. The roots are absolute paths without links. One may be inside another, or be missing.
    pub fn take(&self, roots: &[PathBuf]) -> Result<Snapshot, SnapshotError> {
        let mut state = self.state();
        let snapshot = state.take(roots, &WantedPaths::new(), &self.limits)?;
        let open = lock(&self.interims).all().last().filter(|step| step.after.is_none()).cloned();
        if let Some(step) = open.filter(|step| step.before != snapshot.id) {
            self.put_step(&mut state, KeptStep { after: Some(snapshot.id), ..step })?;
        }
        Ok(snapshot)
    }

    /// Takes a snapshot while a run has processes, because they may yet overwrite what a person has just saved. If the
    /// project has changed since the last one was kept, this one begins an interim step with the id `new_id`.
    pub fn keep_interim(&self, run: &str, roots: &[PathBuf], new_id: ActionId) -> Result<(), SnapshotError> {
        let now = self.take(roots)?.id;
        let mut state = self.state();
        let latest = lock(&self.steps).all().iter().rfind(|step| step.run == run).cloned();
        let is_kept = lock(&self.interims).all().last().is_some_and(|step| step.before == now);
        if let Some(latest) = latest.filter(|latest| latest.before != now && !is_kept) {
            self.put_step(&mut state, KeptStep { during: Some(latest.action), ..KeptStep::begin(run, new_id, now) })?;
            self.flush_soon(&mut state);
        }
        Ok(())
    }

    /// Keeps a snapshot as the state before an action. A later call replaces it, unless the action has ended.
    pub fn keep(&self, run: &str, action: ActionId, before: SnapshotId) -> Result<(), SnapshotError> {
        let mut state = self.state();
        if self.step(action).is_some_and(|step| step.after.is_some()) {
            return Ok(());
        }
        self.put_step(&mut state, KeptStep::begin(run, action, before))?;
        self.flush_soon(&mut state);
        Ok(())
    }

    /// Keeps a snapshot as the state after an action, if the action is a step of this project.
    pub fn keep_after(&self, action: ActionId, after: SnapshotId) -> Result<(), SnapshotError> {
        let mut state = self.state();
        let Some(step) = self.step(action) else { return Ok(()) };
        self.put_step(&mut state, KeptStep { after: Some(after), ..step })?;
        self.flush_soon(&mut state);
        Ok(())
    }

    pub fn step(&self, action: ActionId) -> Option<KeptStep> {
        let step = lock(&self.steps).get(action).cloned();
        step.or_else(|| lock(&self.interims).get(action).cloned())
    }

    /// Returns the interim steps that are kept, oldest first.
    pub fn interims(&self) -> Vec<KeptStep> {
        lock(&self.interims).all().to_vec()
    }

    /// Returns the steps that are kept, oldest first, without the interim ones.
    pub fn steps(&self) -> Vec<KeptStep> {
        lock(&self.steps).all().to_vec()
    }

    pub fn steps_of(&self, run: &str) -> Vec<KeptStep> {
        lock(&self.steps).all().iter().filter(|step| step.run == run).cloned().collect()
    }

    /// Returns the roots that existed when a snapshot was taken, without those that were inside another.
    pub fn roots_of(&self, id: SnapshotId) -> Result<Vec<PathBuf>, SnapshotError> {
        self.state().roots_of(id)
    }

    pub fn changes(&self, from: SnapshotId, to: SnapshotId) -> Result<ProjectChanges, SnapshotError> {
        compare(&self.state().objects, [from, to], &|_| true)
    }

    /// Returns what restoring the snapshot from before a step would do now, and changes nothing.
    pub fn preview(&self, step: &KeptStep) -> Result<RestoreReport, SnapshotError> {
        let mut state = self.state();
        let (replaced, plan) = state.plan(step.before, self.start_of_run(step), &self.limits)?;
        let touched = WantedPaths::from_iter(plan.operations.into_iter().map(|(path, _)| path));
        let is_touched = |path: &Path| touched.range(path.to_owned()..).next().is_some_and(|it| it.starts_with(path));
        let changes = compare(&state.objects, [replaced, step.before], &is_touched)?;
        Ok(RestoreReport { replaced, changes, notes: plan.notes })
    }

    /// Puts the project back as it was before a step. What that replaces is first kept, as the step of `action`. An
    /// error means that nothing has changed. Otherwise the report lists what did change, as another snapshot found it.
    pub fn restore(&self, undone: &KeptStep, action: ActionId) -> Result<RestoreReport, SnapshotError> {
        let mut state = self.state();
        let roots = state.roots_of(undone.before)?;
        let (replaced, plan) = state.plan(undone.before, self.start_of_run(undone), &self.limits)?;
        let step = KeptStep::begin(&undone.run, action, replaced);
        self.put_step(&mut state, step.clone())?;
        flush(&self.folder, &std::mem::take(&mut state.objects.unflushed))?;

        let wanted = plan.unseen.clone();
        let mut notes = apply(&state.objects, &roots, plan);
        let changes = state.take(&roots, &wanted, &self.limits).and_then(|after| {
            self.put_step(&mut state, KeptStep { after: Some(after.id), ..step })?;
            compare(&state.objects, [replaced, after.id], &|_| true)
        });
        self.flush_soon(&mut state);
        let changes = changes.unwrap_or_else(|error| {
            let kind = RestoreNoteKind::Failed(format!("the result could not be checked, because {error}"));
            notes.extend(roots.first().map(|root| RestoreNote { path: root.clone(), kind }));
            ProjectChanges::default()
        });
        Ok(RestoreReport { replaced, changes, notes })
    }

    /// Forgets the steps that are too old or do not fit, and removes what only they needed. It does nothing if that was
    /// done recently, unless a step has reached `max_age`. Returns whether the store is now empty.
    pub(crate) fn prune(&self, max_age: Duration, now: SystemTime) -> Result<bool, SnapshotError> {
        let (mut guard, steps, interims) = (self.state(), self.steps(), self.interims());
        let state = &mut *guard;
        let is_recent = |at: SystemTime, limit| now.duration_since(at).unwrap_or_default() < limit;
        let is_due = !state.pruned_at.is_some_and(|at| is_recent(at, PRUNE_INTERVAL))
            || state.objects.written_bytes > PRUNE_AFTER_BYTES.min(self.limits.store_bytes)
            || steps.len().max(interims.len()) > self.limits.steps.saturating_mul(2)
            || steps.iter().any(|step| age_of(step, now) >= max_age);
        if !is_due {
            return Ok(false);
        }
        // A step goes a little early, so that a busy project is not pruned again for each step that comes of age.
        let max_age = max_age - PRUNE_INTERVAL.min(max_age / 10);
        let mut used = UsedObjects::new(&state.objects);
        let steps = choose_steps(&steps, &self.limits, max_age, now, &mut used)?;
        let interims = choose_interims(interims, &steps, &self.limits, now, &mut used)?;
        state.unclaimed.retain(|(at, _)| is_recent(*at, UNCLAIMED_AGE.min(max_age)));
        used.add(state.unclaimed.iter().map(|(_, id)| *id), u64::MAX)?;
        let used = used.ids;

        lock(&self.interims).replace_all(interims)?;
        lock(&self.steps).replace_all(steps)?;
        state.seen.values_mut().for_each(|root| root.forget_all_but(&used));
        state.objects.remove_all_but(&used)?;
        state.pruned_at = Some(now);
        Ok(used.is_empty())
    }

    fn start_of_run(&self, step: &KeptStep) -> SnapshotId {
        lock(&self.steps).all().iter().find(|other| other.run == step.run).unwrap_or(step).before
    }

    fn put_step(&self, state: &mut SnapshotState, step: KeptStep) -> Result<(), SnapshotError> {
        state.objects.space_of(step.after.unwrap_or(step.before)).ok_or(SnapshotError::Missing)?;
        let mut log = lock(if step.during.is_some() { &self.interims } else { &self.steps });
        state.objects.unflushed.push(log.path.clone());
        Ok(log.put(step)?)
    }

    /// Has another thread write what is new to the disk. Waiting for that would take longer than a snapshot may.
    fn flush_soon(&self, state: &mut SnapshotState) {
        let (folder, files) = (self.folder.clone(), std::mem::take(&mut state.objects.unflushed));
        // If there is no thread to be had, the kernel writes the files within half a minute.
        let _ = std::thread::Builder::new().spawn(move || flush(&folder, &files));
    }

    fn state(&self) -> MutexGuard<'_, SnapshotState> {
        lock(&self.state)
    }
}

impl SnapshotState {
    fn take(
        &mut self,
        roots: &[PathBuf],
        wanted: &WantedPaths,
        limits: &SnapshotLimits,
    ) -> Result<Snapshot, SnapshotError> {
        let mut scans = 0;
        loop {
            // The nodes are taken out of `seen` while they are worked on, so an error leaves none half updated.
            let (roots, mut nodes) = scan(roots, wanted.clone(), limits, &mut self.seen)?;
            let (mut capture, mut entries) = (ProjectCapture::new(&mut self.objects, limits), Vec::new());
            for (root, node) in roots.iter().zip(&mut nodes) {
                if let Some(parent) = root.parent().filter(|_| !matches!(node.content, SeenContent::Nothing)) {
                    entries.extend(capture.node(&OpenFolder::at(parent)?, node)?.map(|it| (name_of_root(root), it)));
                }
            }
            scans += 1;
            let (is_final, left_out) =
                (!capture.has_missed_something || scans == MAX_SCANS, left_out_of(&roots, &nodes));
            if self.seen.len() >= MAX_SEEN_ROOTS {
                self.seen.clear();
            }
            self.seen.extend(roots.into_iter().zip(nodes));
            if is_final {
                let id = write_tree(&mut self.objects, entries.iter().map(|(name, entry)| (name.as_os_str(), *entry)))?;
                self.unclaimed.retain(|(_, other)| *other != id);
                self.unclaimed.push_front((SystemTime::now(), id));
                self.unclaimed.truncate(MAX_UNCLAIMED);
                return Ok(Snapshot { id, left_out });
            }
        }
    }

    /// Takes a snapshot that holds everything which restoring `id` would replace, and plans the restore from it.
    fn plan(
        &mut self,
        id: SnapshotId,
        trusted: SnapshotId,
        limits: &SnapshotLimits,
    ) -> Result<(SnapshotId, RestorePlan), SnapshotError> {
        let roots = self.roots_of(id)?;
        let now = self.take(&roots, &WantedPaths::new(), limits)?.id;
        let plan = plan_restore(&self.objects, [now, id, trusted])?;
        if plan.unseen.is_empty() {
            return Ok((now, plan));
        }
        let now = self.take(&roots, &plan.unseen, limits)?.id;
        Ok((now, RestorePlan { unseen: plan.unseen, ..plan_restore(&self.objects, [now, id, trusted])? }))
    }

    fn roots_of(&self, id: SnapshotId) -> Result<Vec<PathBuf>, SnapshotError> {
        Ok(read_tree(&self.objects, id)?.keys().map(|name| root_named(name)).collect())
    }
}

/// Scans the roots that are not inside another, and returns them with their nodes.
fn scan(
    roots: &[PathBuf],
    mut wanted: WantedPaths,
    limits: &SnapshotLimits,
    seen: &mut BTreeMap<PathBuf, SeenNode>,
) -> Result<(Vec<PathBuf>, Vec<SeenNode>), SnapshotError> {
    wanted.extend(roots.iter().cloned());
    let mut outer = roots.to_vec();
    outer.sort();
    outer.dedup_by(|later, earlier| later.starts_with(earlier));
    let (scan, mut nodes) = (ProjectScan::new(&outer, &wanted, limits), Vec::new());
    for root in &outer {
        let (parent, name) = root.parent().zip(root.file_name()).ok_or(SnapshotError::TooLarge)?;
        let mut node = seen.remove(root).unwrap_or_else(|| SeenNode::new(name.to_owned()));
        scan.root(parent, &mut node)?;
        nodes.push(node);
    }
    limits.fit(&mut nodes)?;
    Ok((outer, nodes))
}

fn left_out_of(roots: &[PathBuf], nodes: &[SeenNode]) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for (root, node) in roots.iter().zip(nodes) {
        node.list_left_out(root.parent().unwrap_or(Path::new("/")), &mut found);
    }
    found
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
