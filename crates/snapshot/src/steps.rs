//! Records which snapshots lie before and after each action, in a file with a line of JSON for each change. A later
//! line about an action replaces an earlier one, and a line that a crash cut short is skipped.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use trainstop_core::ActionId;

use crate::objects::SnapshotId;

/// A command, an edit or a restore, with the snapshots around it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeptStep {
    pub run: String,
    pub action: ActionId,
    pub at: SystemTime,
    pub before: SnapshotId,
    /// The project when the step ended. It is `None` until then, and if the end was never reported.
    pub after: Option<SnapshotId>,
    /// This is set in an *interim step*, which is a stretch of time during which the processes of that action ran. An
    /// interim step has an id of its own in `action`, and no action has that id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub during: Option<ActionId>,
}

impl KeptStep {
    /// Returns a step that begins now.
    pub fn begin(run: &str, action: ActionId, before: SnapshotId) -> Self {
        Self { run: run.to_owned(), action, at: SystemTime::now(), before, after: None, during: None }
    }

    /// Returns the action in the gate's record to which the step belongs.
    pub fn recorded_action(&self) -> ActionId {
        self.during.unwrap_or(self.action)
    }
}

pub(crate) struct StepLog {
    pub path: PathBuf,
    /// The steps, oldest first.
    steps: Vec<KeptStep>,
    positions: HashMap<ActionId, usize>,
}

impl StepLog {
    pub fn open(path: PathBuf) -> io::Result<Self> {
        let mut log = Self { path, steps: Vec::new(), positions: HashMap::new() };
        let content = match fs::read(&log.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            content => content?,
        };
        for step in content.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()) {
            log.remember(step);
        }
        Ok(log)
    }

    pub fn all(&self) -> &[KeptStep] {
        &self.steps
    }

    pub fn get(&self, action: ActionId) -> Option<&KeptStep> {
        self.steps.get(*self.positions.get(&action)?)
    }

    pub fn put(&mut self, step: KeptStep) -> io::Result<()> {
        File::options().append(true).create(true).open(&self.path)?.write_all(&line_of(&step)?)?;
        self.remember(step);
        Ok(())
    }

    /// Makes these the only steps. They are on the disk when this returns, so the objects of the others may be removed.
    pub fn replace_all(&mut self, steps: Vec<KeptStep>) -> io::Result<()> {
        let draft_path = self.path.with_extension("draft");
        let mut draft = File::create(&draft_path)?;
        draft.write_all(&steps.iter().map(line_of).collect::<io::Result<Vec<_>>>()?.concat())?;
        draft.sync_all()?;
        fs::rename(draft_path, &self.path)?;
        self.path.parent().map(|folder| File::open(folder)?.sync_all()).transpose()?;
        self.steps.clear();
        self.positions.clear();
        steps.into_iter().for_each(|step| self.remember(step));
        Ok(())
    }

    fn remember(&mut self, step: KeptStep) {
        let position = *self.positions.entry(step.action).or_insert(self.steps.len());
        match self.steps.get_mut(position) {
            Some(known) => *known = step,
            None => self.steps.push(step),
        }
    }
}

/// The line break comes first, so that a line is never joined to one that was cut short.
fn line_of(step: &KeptStep) -> io::Result<Vec<u8>> {
    Ok([b"\n".as_slice(), &serde_json::to_vec(step)?].concat())
}
