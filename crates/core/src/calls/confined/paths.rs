//! Judges the paths of a coding agent's own file tools, which run outside the sandbox, by what the sandbox contains.

use std::path::{Path, PathBuf};

use crate::model::confinement::{ConfinementGap, HIDDEN_FILE, HostEffect};
use crate::model::status::Reason;
use crate::values::destination::{Destination, PathBase, ValueKind};
use crate::values::guarded_files::is_guarded;
use crate::values::project_view::{PathAccess, ProjectView};

/// Judges the paths of one call.
pub(super) struct PathJudge<'a> {
    pub view: &'a ProjectView,
    /// The machine, and the folder from which the call's relative paths start.
    pub base: PathBase,
    pub effect: HostEffect,
    pub argument: &'a str,
}

impl PathJudge<'_> {
    /// Returns where the file really is, if the model means one in the sandbox's own `/tmp` or home folder. Commands
    /// and file tools then see the same file under the same name.
    pub fn own_place_of(&self, written: &str) -> Option<String> {
        let (inside, machine) = (PathBuf::from(self.with_home(written)), &self.base.machine);
        let is_plain = inside.is_absolute() && !inside.iter().any(|name| name == "..");
        let own = self.view.own_place_of(&inside).filter(|_| is_plain && self.view.entry_of(&inside).is_none())?;
        // A file that exists only outside is the user's. So is a new file in the home folder, where one that only the
        // sandbox could see would be lost to the user.
        let is_in_home = machine.home().is_some_and(|home| inside.starts_with(home));
        let is_the_sandboxs = match self.effect {
            HostEffect::Edit if is_in_home => false,
            // A search of the sandbox's own folder would miss what commands see below it.
            HostEffect::Search if self.view.shows_something_in(&inside) => false,
            _ => machine.exists(&own) || !is_in_home && !machine.exists(&inside),
        };
        own.into_os_string().into_string().ok().filter(|_| is_the_sandboxs)
    }

    /// Returns the real path of a file that needs a reviewer and is named through a symbolic link in the sandbox's reach.
    /// The call is made with that path, so the agent cannot point the link elsewhere once it has been approved.
    pub fn real_path_to_review(&self, written: &str) -> Option<String> {
        self.gap_at(written)?;
        let named = self.base.base.as_deref().unwrap_or(Path::new("/")).join(self.with_home(written));
        let is_in_reach = self.view.entry_of(&named).is_some_and(|entry| entry.access <= PathAccess::Own);
        let real = self.base.machine.resolve_links(&named).ok().filter(|real| is_in_reach && *real != named)?;
        real.into_os_string().into_string().ok()
    }

    /// Returns the reason why the call may not use this path without a reviewer, if there is one.
    pub fn gap_at(&self, written: &str) -> Option<ConfinementGap> {
        let parsed = ValueKind::Path.parse(&self.with_home(written).into(), &self.base).ok();
        let Some(destination) = parsed.as_ref().and_then(|parsed| parsed.first()) else {
            return Some(self.gap(written, "could mean more than one file", None));
        };
        destination.interpretations().iter().find_map(|real| self.gap_at_real(real.as_ref(), written, destination))
    }

    fn gap_at_real(&self, real: &Path, written: &str, destination: &Destination) -> Option<ConfinementGap> {
        let is_edit = self.effect == HostEffect::Edit;
        let entry = self.view.entry_of(real);
        let is_named_as_guarded = |root: &Path| {
            // A guarded name can be a link to an ordinary file, so the path counts as it was written too.
            let as_written = self.base.base.as_deref().unwrap_or(root).join(written);
            [real, &as_written].iter().any(|path| path.strip_prefix(root).is_ok_and(is_guarded))
        };
        let runs_later = "is a file that runs later, outside the sandbox, or that the gate cannot keep";
        let folder =
            || destination.folder_of_ordinary_file(&PathBase { base: None, machine: self.base.machine.clone() });
        let (why, folder) = match entry.map(|entry| (entry.access, entry.outside.as_path())) {
            None => ("is outside the project", folder()),
            Some((PathAccess::Hidden, _)) => (HIDDEN_FILE, None),
            Some(_) if self.effect == HostEffect::Search && self.view.hides_something_in(real) => {
                ("contains secrets or the gate's own files", None)
            }
            Some((PathAccess::Guarded, _)) if is_edit => (runs_later, None),
            Some((PathAccess::Project | PathAccess::Granted, root)) if is_edit && is_named_as_guarded(root) => {
                (runs_later, None)
            }
            Some((PathAccess::Readable, _)) if is_edit => ("is outside the project", None),
            Some(_) => return None,
        };
        Some(self.gap(&real.to_string_lossy(), why, folder))
    }

    fn gap(&self, path: &str, why: &str, folder: Option<String>) -> ConfinementGap {
        let gap = ConfinementGap::new(Reason::OutsideProject, format!("`{path:.300}` {why}."));
        ConfinementGap { argument: Some(self.argument.to_owned()), folder, ..gap }
    }

    /// Expands a leading `~/`, as the coding agents do.
    fn with_home(&self, written: &str) -> String {
        match (written.strip_prefix("~/"), self.base.machine.home()) {
            (Some(rest), Some(home)) => format!("{}/{rest}", home.display()),
            _ => written.to_owned(),
        }
    }
}
