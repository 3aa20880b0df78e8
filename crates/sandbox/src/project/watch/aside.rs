//! Keeps what an inspection takes out of a project, where no sandbox can reach it, and words the note about it.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use trainstop_core::Digest;
use trainstop_core::values::guarded_files::is_guarded;

use crate::project::files::{self, FileContents};

const MAX_NAMED_FILES: usize = 5;
const FOLDER_NAME_CHARS: usize = 12;

/// A file that may not stay as it is.
pub(in crate::project) struct SuspectFile {
    pub path: PathBuf,
    pub version: FileContents,
    pub remedy: SuspectRemedy,
}

pub(in crate::project) enum SuspectRemedy {
    /// The file is removed, and these earlier files are put back.
    Remove(Vec<(PathBuf, FileContents)>),
    /// The file stays, with this text.
    Rewrite(String),
    /// The file is only in a sandbox's private copy, where it can stay.
    Leave,
}

/// Saves the files, which are all in `root`, in a new folder below `store`. Then applies their remedies. Returns the
/// notes for the agent.
pub(super) fn set_aside(suspects: &[&SuspectFile], root: &Path, store: &Path) -> Vec<String> {
    // The folder is named after its contents, so a program that writes the same file again and again makes only one.
    let parts = suspects.iter().flat_map(|it| [Digest::of(it.path.as_os_str().as_bytes()), digest_of(&it.version)]);
    let folder = store.join(String::from_iter(Digest::of_parts(parts).to_string().chars().take(FOLDER_NAME_CHARS)));
    let (mut names, mut notes) = (Vec::new(), Vec::new());
    for suspect in suspects {
        let name = suspect.path.strip_prefix(root).unwrap_or(&suspect.path);
        match save_and_remedy(suspect, &folder.join(name), root) {
            Ok(()) => names.push(name),
            Err(cause) => notes.push(format!(
                "{name:?} would run later outside the sandbox, and trainstop could not set it aside: {cause}. Tell the \
                user to look at it before they use git or an editor in this project."
            )),
        }
    }
    if !names.is_empty() {
        let what = if suspects.iter().all(|suspect| matches!(suspect.remedy, SuspectRemedy::Leave)) {
            format!("The change to {} exists only in this sandbox", listed(&names))
        } else {
            format!("The gate set aside what was written to {}", listed(&names))
        };
        let copy = format!("cp -a {} {}", quoted(&folder.join(".")), quoted(root));
        notes.push(format!(
            "{what}, because git, an editor or a coding agent would run it later outside the sandbox. Nothing is lost. \
            If it is needed, the user can look at it and put it in place with `{copy}` while no command or server is \
            running here, or approve `trainstop outside -- {copy}`."
        ));
    }
    notes
}

/// Names the first few paths, with any control characters in them escaped.
pub(in crate::project) fn listed(names: &[impl std::fmt::Debug]) -> String {
    let named = Vec::from_iter(names.iter().take(MAX_NAMED_FILES).map(|name| format!("{name:?}"))).join(", ");
    match names.len().saturating_sub(MAX_NAMED_FILES) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

fn save_and_remedy(suspect: &SuspectFile, saved: &Path, root: &Path) -> io::Result<()> {
    let is_copied = match &suspect.version {
        FileContents::Regular { .. } | FileContents::Link(_) => files::replace(saved, &suspect.version).is_ok(),
        FileContents::Unreadable(_) | FileContents::LargeFolder => false,
    };
    let earlier = match &suspect.remedy {
        SuspectRemedy::Leave if is_copied => return Ok(()),
        SuspectRemedy::Leave => return Err(io::Error::other("it is too large, and exists only in this sandbox")),
        SuspectRemedy::Rewrite(text) if is_copied && files::overwrite(&suspect.path, text).is_ok() => return Ok(()),
        SuspectRemedy::Rewrite(text) => &vec![(suspect.path.clone(), FileContents::of_text(text))],
        SuspectRemedy::Remove(earlier) => earlier,
    };
    let removed = if is_copied { files::remove(&suspect.path) } else { files::rename(&suspect.path, saved) };
    match removed {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
        // The store may be on another file system. Under a plain name at the project's top, the file runs nothing.
        Err(_) if !is_copied => {
            let name = format!("set-aside-{}", files::identity(&suspect.path).unwrap_or_default().0);
            files::rename(&suspect.path, &root.join(&name))?;
            return Err(io::Error::other(format!("it was renamed to {name} instead")));
        }
        other => other?,
    }
    earlier.iter().try_for_each(|(path, version)| files::replace(path, version))?;
    // Some tools take even an empty folder of theirs as a sign that the project uses them.
    let is_tools_folder = |folder: &&Path| {
        folder.strip_prefix(root).is_ok_and(|name| is_guarded(name) && !name.iter().any(|part| part == ".git"))
    };
    let _ = suspect.path.ancestors().skip(1).take_while(is_tools_folder).try_for_each(files::remove_empty_folder);
    Ok(())
}

fn digest_of(version: &FileContents) -> Digest {
    match version {
        FileContents::Regular { bytes, .. } => Digest::of(bytes),
        other => Digest::of(format!("{other:?}")),
    }
}

fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    let is_plain = text.chars().all(|letter| letter.is_ascii_alphanumeric() || "/._-".contains(letter));
    if is_plain { text.into_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
