//! Collects the changes that `init` or `add` would make to files, so that all of them can be shown before any is made.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::console::terminal::inline;

const MAX_FILE_BYTES: u64 = 16 << 20;

/// A change to one file.
pub struct PlannedFile {
    pub path: PathBuf,
    /// The file's present text, or `None` if there is no such file.
    before: Option<String>,
    /// The file's new text, or `None` if the file is to be removed.
    after: Option<String>,
    /// The mode that the file must have. By default a file keeps its mode, and a new one is private.
    mode: Option<u32>,
    /// What the change does, as one line for each point.
    points: Vec<String>,
}

impl PlannedFile {
    pub fn new(path: PathBuf, before: Option<String>, after: Option<String>) -> Self {
        Self { path, before, after, mode: None, points: Vec::new() }
    }

    /// Plans to give a file this text whatever it holds now, or with `None`, to remove it.
    pub fn replacing(path: PathBuf, after: Option<String>) -> Result<Self> {
        let before = read_if_present(&path)?;
        Ok(Self::new(path, before, after))
    }

    pub fn executable(self) -> Self {
        Self { mode: Some(0o755), ..self }
    }

    pub fn because(mut self, points: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.points.extend(points.into_iter().map(Into::into));
        self
    }

    pub fn is_change(&self) -> bool {
        self.before != self.after
    }

    pub fn is_new(&self) -> bool {
        self.before.is_none()
    }

    /// Describes the change for the user.
    pub fn describe(&self) -> String {
        let verb = match (&self.before, &self.after) {
            (None, _) => "Create",
            (_, None) => "Remove",
            _ => "Change",
        };
        let points = String::from_iter(self.points.iter().map(|point| format!("\n  {}", inline(point))));
        format!("{verb} {}{points}", inline(&short_path(&self.path)))
    }

    /// Makes the change, unless the file has been edited since it was read.
    pub fn apply(&self) -> Result<()> {
        if !self.is_change() {
            return Ok(());
        }
        let path = self.path.display();
        ensure!(read_if_present(&self.path)? == self.before, "{path} has changed meanwhile; run this again");
        match &self.after {
            Some(text) => self.write(text).with_context(|| format!("cannot write {path}")),
            None => fs::remove_file(&self.path).with_context(|| format!("cannot remove {path}")),
        }
    }

    /// Replaces the file atomically, because a running coding agent reads its settings whenever they change. If the
    /// path is a symbolic link, the link stays and its target is replaced.
    fn write(&self, text: &str) -> io::Result<()> {
        let path = self.path.canonicalize().unwrap_or_else(|_| self.path.clone());
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        let earlier_mode = path.metadata().map_or(0o600, |earlier| earlier.permissions().mode());
        trainstop_store::replace_file(&path, text, self.mode.unwrap_or(earlier_mode))
    }
}

/// Returns the text of a file, or `None` if there is no such file.
pub fn read_if_present(path: &Path) -> Result<Option<String>> {
    let cannot_read = || format!("cannot read {}", path.display());
    let file = match path.metadata() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(None),
        file => file.with_context(cannot_read)?,
    };
    ensure!(file.is_file() && file.len() <= MAX_FILE_BYTES, "{} is not a small text file", path.display());
    fs::read_to_string(path).map(Some).with_context(cannot_read)
}

/// Formats a path with `~` in place of the home folder.
pub fn short_path(path: &Path) -> String {
    match std::env::home_dir().and_then(|home| path.strip_prefix(home).ok()) {
        Some(rest) => format!("~/{}", rest.display()),
        None => path.display().to_string(),
    }
}

/// Resolves the symbolic links in as much of `path` as exists.
pub fn resolved(path: &Path) -> PathBuf {
    let resolve = |above: &Path| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?));
    path.ancestors().find_map(resolve).map_or(path.to_owned(), |real| real.components().collect())
}
