//! Finds the gate's own files, so that a pack can keep a server's tools away from them.

use std::path::PathBuf;

use anyhow::Result;
use glob::Pattern;
use trainstop_core::policy::LockFile;

use crate::cli::init::changes::resolved;
use crate::console::options::{DEFAULT_CONFIG, GlobalOptions};

/// The policy that is being written, and the places where the gate keeps keys and tokens.
pub struct GateOwnFiles {
    config: PathBuf,
    secrets: Vec<PathBuf>,
}

impl GateOwnFiles {
    pub fn of(options: &GlobalOptions) -> Result<Self> {
        Ok(Self { config: std::path::absolute(&options.config)?, secrets: options.secret_paths()? })
    }

    /// Returns the patterns for the policy and its lock file. They are bare names, which are forbidden in every folder,
    /// so moving the policy's folder does not get round them.
    pub(super) fn names(&self) -> Vec<String> {
        let own = self.config.file_name().unwrap_or_default().to_string_lossy();
        let mut names = Vec::from_iter([&own, DEFAULT_CONFIG, LockFile::FILE_NAME].map(Pattern::escape));
        names.dedup();
        names
    }

    /// Returns a pattern for each place of secrets that a server with these folders can reach.
    pub(super) fn secrets_within(&self, folders: &[PathBuf]) -> Vec<String> {
        let folders = self.real(folders);
        let is_reached = |secret: &PathBuf| folders.iter().any(|it| secret.starts_with(it) || it.starts_with(secret));
        let mut reached = Vec::from_iter(self.secrets.iter().map(|secret| resolved(secret)).filter(is_reached));
        reached.sort();
        reached.dedup_by(|inner, outer| inner.starts_with(outer));
        reached.iter().map(|secret| Pattern::escape(&secret.to_string_lossy())).collect()
    }

    pub(super) fn is_policy_within(&self, folders: &[PathBuf]) -> bool {
        self.real(folders).iter().any(|folder| resolved(&self.config).starts_with(folder))
    }

    /// Returns whether any of `paths` is within one of the folders. Both may be relative to the policy.
    pub(super) fn is_any_within(&self, paths: &[PathBuf], folders: &[PathBuf]) -> bool {
        let folders = self.real(folders);
        self.real(paths).iter().any(|path| folders.iter().any(|folder| path.starts_with(folder)))
    }

    /// Returns the real paths of folders that may be relative to the policy.
    fn real(&self, folders: &[PathBuf]) -> Vec<PathBuf> {
        folders.iter().map(|folder| resolved(&self.config.with_file_name(folder))).collect()
    }
}
