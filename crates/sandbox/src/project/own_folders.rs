//! Keeps the folders that belong to the sandboxes themselves: a home folder for each project, so that package caches
//! last, and a `/tmp` for each conversation.
//!
//! ```text
//! PROJECT/home/                  PROJECT/set-aside/
//! PROJECT/conversations/ID/tmp/  PROJECT/conversations/ID/copies-RANDOM/
//! ```

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use trainstop_core::Digest;

use super::files;
use super::find::Project;
use super::watch::listed;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// A conversation can be resumed, so its `/tmp` is kept this long after its last command.
const CONVERSATION_KEPT: Duration = DAY.saturating_mul(7);
const UNUSED_HOME_KEPT: Duration = DAY.saturating_mul(30);
/// Caches only grow, so even a home folder that is used every day is emptied at this age.
const MAX_HOME_AGE: Duration = DAY.saturating_mul(90);
/// This file is locked while its folder is in use, and its time is that of the last use.
const USE_FILE: &str = "last-used";
const ID_CHARS: usize = 16;
/// The hidden files in a home folder that a person would expect to change for real. The others are caches and the like.
const PERSONAL_FILES: [&str; 6] = [".bash_profile", ".bashrc", ".profile", ".ssh", ".zprofile", ".zshrc"];
const CACHE_FOLDERS: [&str; 2] = ["go", "nltk_data"];
const MAX_NOTED_NAMES: usize = 10_000;

pub(super) struct OwnFolders {
    pub project: PathBuf,
    pub home: PathBuf,
    pub tmp: PathBuf,
    pub copies: PathBuf,
    use_files: [File; 2],
}

/// Notices what a sandbox writes beside the project, where it exists for the sandbox alone.
pub(super) struct StrayFiles {
    /// Each folder as the sandbox names it, with the real one.
    folders: Vec<(PathBuf, PathBuf)>,
    seen: BTreeSet<PathBuf>,
}

impl OwnFolders {
    pub fn open(all: &Path, project: &Project, conversation: &str) -> io::Result<Self> {
        let make = |folder: PathBuf| DirBuilder::new().recursive(true).mode(0o700).create(&folder).map(|()| folder);
        let id = |name: &[u8]| String::from_iter(Digest::of(name).to_string().chars().take(ID_CHARS));
        let root = project.root().unwrap_or(&project.start).as_os_str();
        let project = make(make(all.to_owned())?.canonicalize()?.join(id(root.as_bytes())))?;
        let project_use = mark_as_used(&project)?;
        let conversation = make(project.join("conversations").join(id(conversation.as_bytes())))?;
        let use_files = [project_use, mark_as_used(&conversation)?];
        let copies = tempfile::Builder::new().prefix("copies-").tempdir_in(&conversation)?.keep();
        Ok(Self { home: make(project.join("home"))?, tmp: make(conversation.join("tmp"))?, copies, project, use_files })
    }
}

impl Drop for OwnFolders {
    fn drop(&mut self) {
        // Whatever fails here is made up for by `remove_old_folders`.
        let _ = files::remove_tree(&self.copies);
        for file in &self.use_files {
            let _ = file.set_modified(SystemTime::now());
        }
    }
}

fn mark_as_used(folder: &Path) -> io::Result<File> {
    let file = File::options().create(true).append(true).open(folder.join(USE_FILE))?;
    file.lock_shared()?;
    file.set_modified(SystemTime::now())?;
    Ok(file)
}

/// Removes the sandboxes' home and `/tmp` folders that are too old and are not in use. What was set aside stays.
pub fn remove_old_folders(own_folder: &Path, now: SystemTime) {
    let folders_in =
        |folder: &Path| Vec::from_iter(fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path()));
    let is_older = |time: io::Result<SystemTime>, limit| time.is_ok_and(|time| time + limit < now);
    let remove_if = |holder: &Path, folder: &Path, is_old: &dyn Fn(&File) -> bool| {
        let unused = File::open(holder.join(USE_FILE)).ok().filter(|file| file.try_lock().is_ok());
        if unused.as_ref().is_some_and(is_old)
            && folder.exists()
            && let Err(cause) = files::remove_tree(folder)
        {
            tracing::warn!("cannot remove {}: {cause}", folder.display());
        }
    };
    let last_use = |file: &File| file.metadata()?.modified();
    for project in own_folder.canonicalize().map(|real| folders_in(&real)).unwrap_or_default() {
        for conversation in folders_in(&project.join("conversations")) {
            remove_if(&conversation, &conversation, &|file| is_older(last_use(file), CONVERSATION_KEPT));
        }
        let home = project.join("home");
        remove_if(&project, &home, &|file| {
            is_older(last_use(file), UNUSED_HOME_KEPT)
                || is_older(home.metadata().and_then(|it| it.created()), MAX_HOME_AGE)
        });
    }
}

impl StrayFiles {
    /// `mounted` lists the paths that the sandbox shows. The folders on the way to those are not the agent's.
    pub fn new<'a>(own: &OwnFolders, project: &Project, mounted: impl Iterator<Item = &'a PathBuf>) -> Self {
        let mut folders = vec![(project.real_home.clone(), own.home.clone())];
        // Anyone expects `/tmp` to be temporary, unless the project is right there.
        if project.roots().iter().any(|root| root.parent() == Some("/tmp".as_ref())) {
            folders.push(("/tmp".into(), own.tmp.clone()));
        }
        let mut strays =
            Self { folders, seen: mounted.flat_map(|path| path.ancestors()).map(Path::to_owned).collect() };
        strays.note();
        strays
    }

    /// Returns a note about the files that have appeared since the last call.
    pub fn note(&mut self) -> Option<String> {
        let is_work = |name: &OsString| {
            PERSONAL_FILES.iter().any(|it| name == it)
                || !name.as_bytes().starts_with(b".") && CACHE_FOLDERS.iter().all(|it| name != it)
        };
        let mut new = Vec::new();
        for (inside, real) in &self.folders {
            let names = files::list(real).unwrap_or_default().into_iter().map(|(name, _)| name).filter(is_work);
            let paths = names.map(|name| inside.join(name));
            new.extend(paths.filter(|path| self.seen.len() < MAX_NOTED_NAMES && self.seen.insert(path.clone())));
        }
        new.sort();
        (!new.is_empty()).then(|| {
            format!(
                "Only this sandbox has {}, and it will not last. The user cannot see it there. Keep work inside the \
                project, or run the command with `trainstop outside -- COMMAND`.",
                listed(&new)
            )
        })
    }
}
