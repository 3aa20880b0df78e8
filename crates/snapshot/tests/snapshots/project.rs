//! A scratch project with a store of its own.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use tempfile::TempDir;
use trainstop_core::ActionId;
use trainstop_snapshot::{
    KeptStep, ProjectChanges, RestoreNoteKind, RestoreReport, SnapshotId, SnapshotLimits, SnapshotStore, SnapshotStores,
};

pub struct Project {
    pub root: PathBuf,
    pub stores: SnapshotStores,
    _scratch: TempDir,
}

impl Project {
    pub fn new(script: &str) -> Self {
        Self::with_limits(SnapshotLimits::default(), script)
    }

    pub fn with_limits(limits: SnapshotLimits, script: &str) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let base = scratch.path().canonicalize().unwrap();
        let (root, stores) = (base.join("work/project"), SnapshotStores::with_limits(base.join("state"), limits));
        std::fs::create_dir_all(&root).unwrap();
        let project = Self { root, stores, _scratch: scratch };
        project.sh(script);
        project
    }

    pub fn state(&self) -> PathBuf {
        self.root.ancestors().nth(2).unwrap().join("state")
    }

    pub fn store(&self) -> Arc<SnapshotStore> {
        self.stores.of_project(&self.root).unwrap()
    }

    /// Runs a script in the project, and returns what it printed.
    pub fn sh(&self, script: &str) -> String {
        let mut shell = Command::new("bash");
        shell.args(["-ec", script]).current_dir(&self.root).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        for role in ["AUTHOR", "COMMITTER"] {
            shell.env(format!("GIT_{role}_NAME"), "Ada").env(format!("GIT_{role}_EMAIL"), "ada@example.com");
        }
        let output =
            shell.env("GIT_CONFIG_NOSYSTEM", "1").env("LC_ALL", "C").env("STATE", self.state()).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// Describes every entry's name, kind, permissions and content, without the help of the code under test.
    pub fn contents(&self) -> Vec<String> {
        fn describe(path: &Path, found: &mut Vec<String>) {
            let metadata = path.symlink_metadata().unwrap();
            let content = metadata.is_file().then(|| std::fs::read(path).unwrap());
            found.push(format!("{path:?} {:?} {content:?} {:?}", metadata.permissions(), path.read_link().ok()));
            if metadata.is_dir() {
                path.read_dir().unwrap().for_each(|entry| describe(&entry.unwrap().path(), found));
            }
        }
        let mut found = Vec::new();
        describe(&self.root, &mut found);
        found.sort();
        found
    }

    pub fn take(&self) -> SnapshotId {
        self.store().take(std::slice::from_ref(&self.root)).unwrap().id
    }

    pub fn left_out(&self) -> Vec<String> {
        let snapshot = self.store().take(std::slice::from_ref(&self.root)).unwrap();
        snapshot.left_out.iter().map(|path| self.relative(path)).collect()
    }

    pub fn restore(&self, id: SnapshotId) -> RestoreReport {
        self.store().restore(&step_from(id), new_action()).unwrap()
    }

    pub fn files(&self, changes: &ProjectChanges) -> Vec<String> {
        changes.files.iter().map(|file| format!("{:?} {}", file.kind, self.relative(&file.path))).collect()
    }

    pub fn notes(&self, report: &RestoreReport) -> Vec<String> {
        let describe = |kind: &RestoreNoteKind| match kind {
            RestoreNoteKind::Inert(path) | RestoreNoteKind::MovedAside(path) => self.relative(path),
            RestoreNoteKind::Failed(_) => "Failed".to_owned(),
            other => format!("{other:?}"),
        };
        report.notes.iter().map(|note| format!("{}: {}", self.relative(&note.path), describe(&note.kind))).collect()
    }

    fn relative(&self, path: &Path) -> String {
        path.strip_prefix(&self.root).unwrap().display().to_string()
    }
}

/// Returns the first step of a new run.
pub fn step_from(before: SnapshotId) -> KeptStep {
    let action = new_action();
    KeptStep::begin(&action.to_string(), action, before)
}

pub fn new_action() -> ActionId {
    static COUNT: AtomicU8 = AtomicU8::new(0);
    ActionId::from_bytes([COUNT.fetch_add(1, Ordering::Relaxed); 16])
}
