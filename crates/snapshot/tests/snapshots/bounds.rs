//! The limits on a snapshot and on a store.

use std::time::{Duration, SystemTime};

use trainstop_core::ActionId;
use trainstop_snapshot::{SnapshotError, SnapshotLimits, SnapshotStores, too_large};

use crate::project::{Project, new_action};

const DAY: Duration = Duration::from_hours(24);

fn small() -> SnapshotLimits {
    SnapshotLimits { file_bytes: 1000, project_bytes: 5000, project_files: 50, ..SnapshotLimits::default() }
}

fn step(project: &Project, run: &str, script: &str) -> ActionId {
    let action = new_action();
    project.store().keep(run, action, project.take()).unwrap();
    project.sh(script);
    action
}

fn kept(project: &Project) -> Vec<ActionId> {
    project.store().steps().iter().map(|step| step.action).collect()
}

#[test]
fn a_file_over_the_limit_is_reported_without_being_read() {
    let project = Project::new("echo 1 > a; dd if=/dev/null of=huge bs=1048576 seek=101 2> /dev/null");
    assert_eq!(too_large(std::slice::from_ref(&project.root)).unwrap(), [project.root.join("huge")]);
}

#[test]
fn a_project_over_the_limit_loses_its_heaviest_folder_and_later_only_what_is_new() {
    let fill = "fill() { mkdir -p $1; for n in $(seq $2); do head -c $3 /dev/zero > $1/$n; done; }";
    let project = Project::with_limits(
        small(),
        &format!("{fill}; fill src 4 900; fill assets/data 9 900; fill assets/many 60 0"),
    );
    assert_eq!(project.left_out(), ["assets/data", "assets/many"]);
    project.sh(&format!("{fill}; fill download 3 900"));
    assert_eq!(project.left_out(), ["assets/data", "assets/many", "download"]);
    project.sh("rm download/*; echo 1 > download/a");
    assert_eq!(project.left_out(), ["assets/data", "assets/many"]);
}

#[test]
fn a_restore_never_destroys_what_is_too_large_to_keep() {
    let project = Project::with_limits(small(), "echo small > grown; seq 1000 | tee gone > old");
    let id = project.take();
    project.sh("seq 1000 | tee grown > new; rm gone");
    let notes = ["gone: NeverKept", "new: TooLargeToRemove", "grown: grown.before-restore"];
    assert_eq!(project.notes(&project.restore(id)), notes);
    assert_eq!(project.sh("cat grown; tail -qn1 old new grown.before-restore"), "small\n1000\n1000\n1000\n");
}

#[test]
fn a_runs_first_step_outlasts_its_others_but_not_the_retention() {
    let project = Project::new("echo original > a");
    let first = step(&project, "run", "echo second > a");
    step(&project, "run", "echo third > a");
    project.stores.prune(None, SystemTime::now() + 8 * DAY).unwrap();
    assert_eq!(kept(&project), [first]);
    assert_eq!(project.sh("grep -rl second $STATE || true"), "");
    project.restore(project.store().step(first).unwrap().before);
    assert_eq!(project.sh("cat a"), "original\n");

    project.stores.prune(Some(2 * DAY), SystemTime::now() + 2 * DAY).unwrap();
    assert_eq!(project.sh("ls $STATE"), "lock\n");
}

#[test]
fn a_full_store_drops_the_steps_between_a_runs_first_and_its_latest() {
    let limits = SnapshotLimits { store_bytes: 350_000, ..SnapshotLimits::default() };
    let change = "head -c 100000 /dev/urandom > a";
    let project = Project::with_limits(limits, change);
    let steps = [(); 6].map(|()| step(&project, "run", change));
    project.stores.prune(None, SystemTime::now()).unwrap();
    assert_eq!(kept(&project), [steps[0], steps[4], steps[5]]);
}

#[test]
fn a_snapshot_after_pruning_stores_again_what_was_removed() {
    let project = Project::new("mkdir src; echo 1 > src/a; sleep 0.1");
    let (store, id) = (project.store(), project.take());
    project.stores.prune(None, SystemTime::now() + DAY).unwrap();
    assert!(matches!(store.keep("run", new_action(), id), Err(SnapshotError::Missing)));
    assert_eq!(project.take(), id);
    project.sh("rm -r src");
    project.restore(id);
    assert_eq!(project.sh("cat src/a"), "1\n");
}

#[test]
fn steps_survive_a_crash_and_objects_that_it_cut_short_are_written_again() {
    let mut project = Project::new("echo precious > a");
    let first = step(&project, "run", "");
    project.sh(r#"printf '\n{"run":' >> $(echo $STATE/*/steps); : > $(grep -rl precious $STATE)"#);
    project.stores = SnapshotStores::new(project.state());
    let second = step(&project, "run", "rm a");
    project.stores = SnapshotStores::new(project.state());
    assert_eq!(kept(&project), [first, second]);
    project.restore(project.stores.find(first).unwrap().unwrap().1.before);
    assert_eq!(project.sh("cat a"), "precious\n");
}
