//! Works out the paths that a conversation's sandbox starts with, and the table that describes them.

use std::path::{Path, PathBuf};

use trainstop_core::Policy;
use trainstop_core::policy::SandboxRules;
use trainstop_core::values::project_view::{PathAccess, ViewedPath};

use super::files::normalized;
use super::find::Project;
use super::guards::{COPIES, STAGED_HOME, STAGED_TMP};
use super::own_folders::OwnFolders;
use super::sockets::sockets_in;
use super::toolchains::credential_files_in;
use crate::mounts::SYSTEM_FOLDERS;
use crate::paths::OWN_FILES;
use crate::plan::{ProjectMounts, SandboxPlan};

/// The folder inside that holds the coding agent's own programs. It comes last on the `PATH`.
pub(super) const HOST_PROGRAMS: &str = "/run/trainstop/host-bin";
/// The folders in a home folder that tools must be able to write to, even if a project lies below one.
const TOOL_FOLDERS: [&str; 4] = [".cache", ".config", ".local", ".local/share"];
const MAX_LINKS: usize = 8;

/// Says what one conversation's sandbox is to contain.
pub struct LayoutRequest<'a> {
    pub policy: &'a Policy,
    pub rules: &'a SandboxRules,
    /// The state folder, and any other path that is known to hold tokens.
    pub hidden: Vec<PathBuf>,
    pub project: Project,
    /// The gate's folder for the own files of all its sandboxes.
    pub own_folder: &'a Path,
    pub conversation: &'a str,
    /// The coding agent's own folders that commands may read or write. Those that do not exist are left out.
    pub host_read: Vec<PathBuf>,
    pub host_write: Vec<PathBuf>,
    /// The real paths of the further folders that a reviewer has let the conversation read.
    pub approved_read: Vec<PathBuf>,
    /// The coding agent's own programs, each with the name by which commands call it.
    pub programs: Vec<(String, PathBuf)>,
}

/// The paths of a sandbox that do not change while it runs.
pub(super) struct PlannedPaths {
    pub plan: SandboxPlan,
    pub viewed: Vec<ViewedPath>,
    /// What the agent should know about listed paths that were left out.
    pub notes: Vec<String>,
}

impl LayoutRequest<'_> {
    /// Drops the project's worktrees that lie where a sandbox could have forged them.
    pub(super) fn drop_forgeable_worktrees(&mut self) {
        let writable = self.listed(&self.rules.write, &self.host_write).into_iter().chain([self.own_folder.to_owned()]);
        self.project.also_writable = writable.filter_map(|folder| folder.canonicalize().ok()).collect();
        self.project = self.project.refreshed();
    }

    fn listed(&self, in_policy: &[String], of_host: &[PathBuf]) -> Vec<PathBuf> {
        let expand = |path: &String| match Path::new(path).strip_prefix("~") {
            Ok(rest) => self.project.home.join(rest),
            Err(_) => self.policy.folder().join(path),
        };
        in_policy.iter().map(expand).chain(of_host.iter().cloned()).collect()
    }
}

impl PlannedPaths {
    pub fn new(request: &LayoutRequest<'_>, own: &OwnFolders) -> Self {
        let LayoutRequest { policy, rules, project, .. } = request;
        let folder = if project.contains(&project.start) { &project.start } else { &project.real_home };
        let mut plan = SandboxPlan::with_upstreams(policy, request.hidden.clone(), rules, folder.clone());
        plan.home = Some(project.home.clone());
        plan.hidden.push(request.own_folder.to_owned());

        let (read, write) =
            (request.listed(&rules.read, &request.host_read), request.listed(&rules.write, &request.host_write));
        let writable = Vec::from_iter(write.iter().filter_map(|it| it.canonicalize().ok()).chain(project.roots()));
        let mut listed = ListedPaths { project, writable, links: Vec::new(), notes: Vec::new() };
        let granted =
            Vec::from_iter(write.iter().filter_map(|path| listed.resolve(path)).filter(|it| !project.contains(it)));
        // A toolchain's folder may be the very project that the user works on.
        plan.read = read.iter().filter_map(|path| listed.resolve(path)).filter(|it| !project.contains(it)).collect();
        // A folder that has since become a link is no longer the one that was approved.
        for folder in request.approved_read.iter().filter(|it| it.canonicalize().is_ok_and(|real| real == **it)) {
            match sockets_in(folder) {
                Some(sockets) => {
                    plan.read.push(folder.clone());
                    plan.hidden.extend(sockets);
                }
                None => listed.notes.push(format!("The sandbox does not have {folder:?}, because it is too large.")),
            }
        }
        plan.write = granted.iter().cloned().chain(project.roots()).collect();
        plan.hidden.extend(plan.read.iter().flat_map(|folder| credential_files_in(folder)));

        let staged = [(STAGED_HOME, &own.home), (STAGED_TMP, &own.tmp), (COPIES, &own.copies)];
        // A file tool reports the real path of a file in `/tmp`, and the model then uses that path in commands.
        let own_folders = staged
            .map(|(inside, real)| (inside.into(), real.clone()))
            .into_iter()
            .chain([(own.tmp.clone(), own.tmp.clone())]);
        let programs = request.programs.iter().filter(|(name, _)| Path::new(name).file_name() == Some(name.as_ref()));
        let programs = programs
            .filter_map(|(name, file)| Some((Path::new(HOST_PROGRAMS).join(name), listed.real_path(file).ok()?)));
        plan.project = Some(ProjectMounts {
            programs: programs.filter(|(_, file)| file.is_file()).collect(),
            frames: project.roots().iter().filter_map(|root| frame_of(root, &project.real_home)).collect(),
            own_folders: own_folders.collect(),
            links: listed.links,
        });
        Self { viewed: viewed_paths(&plan, &granted, request, own), plan, notes: listed.notes }
    }
}

/// Resolves the paths that the policy and the coding agent list.
struct ListedPaths<'a> {
    project: &'a Project,
    writable: Vec<PathBuf>,
    links: Vec<(PathBuf, PathBuf)>,
    notes: Vec<String>,
}

impl ListedPaths<'_> {
    /// Returns the real path. One that is missing or unsafe is left out, since it must not stop every conversation.
    fn resolve(&mut self, path: &Path) -> Option<PathBuf> {
        let real = path.exists().then(|| self.real_path(path))?;
        let real = real
            .inspect_err(|why| self.notes.push(format!("The sandbox does not have {path:?}, because {why}.")))
            .ok()?;
        let given = normalized(path);
        let given =
            given.strip_prefix(&self.project.home).map_or(given.clone(), |rest| self.project.real_home.join(rest));
        if given != real {
            self.links.push((given, real.clone()));
        }
        Some(real)
    }

    fn real_path(&self, path: &Path) -> Result<PathBuf, &'static str> {
        let real = path.canonicalize().or(Err("it cannot be read"))?;
        if self.project.real_home.starts_with(&real)
            || Path::new(OWN_FILES).starts_with(&real)
            || real == Path::new("/tmp")
        {
            return Err("it holds the whole home folder, or other programs' sockets");
        }
        if self.has_changeable_link(path, MAX_LINKS) {
            Err("it leads through a link that a command could have made")
        } else {
            Ok(real)
        }
    }

    fn has_changeable_link(&self, path: &Path, links_left: usize) -> bool {
        path.ancestors().filter_map(|step| Some((step.parent()?.canonicalize().ok()?, step.read_link().ok()?))).any(
            |(folder, target)| {
                links_left == 0
                    || self.writable.iter().any(|writable| folder.starts_with(writable))
                    || self.has_changeable_link(&folder.join(target), links_left - 1)
            },
        )
    }
}

/// Returns the outermost folder between the sandbox's own folders and a root of the project.
fn frame_of(root: &Path, home: &Path) -> Option<PathBuf> {
    let base = [home, Path::new("/tmp"), Path::new("/var/tmp")].into_iter().find(|base| root.starts_with(base))?;
    let is_for_tools = |folder: &Path| TOOL_FOLDERS.iter().any(|name| folder == home.join(name));
    root.ancestors().skip(1).take_while(|folder| *folder != base && !is_for_tools(folder)).last().map(Path::to_owned)
}

fn viewed_paths(
    plan: &SandboxPlan,
    granted: &[PathBuf],
    request: &LayoutRequest<'_>,
    own: &OwnFolders,
) -> Vec<ViewedPath> {
    let project = &request.project;
    let mut viewed = Vec::new();
    let mut add = |paths: &mut dyn Iterator<Item = &Path>, access| {
        viewed.extend(paths.map(|path| ViewedPath::shared(path.canonicalize().unwrap_or(path.to_owned()), access)));
    };
    add(&mut SYSTEM_FOLDERS.iter().map(Path::new).filter(|folder| folder.exists()), PathAccess::Readable);
    add(&mut plan.read.iter().map(PathBuf::as_path), PathAccess::Readable);
    add(&mut granted.iter().map(PathBuf::as_path), PathAccess::Granted);
    add(&mut project.roots().iter().map(PathBuf::as_path), PathAccess::Project);
    let is_writable = |path: &&Path| {
        let real = path.canonicalize().unwrap_or(path.to_path_buf());
        plan.write.iter().any(|folder| real.starts_with(folder))
    };
    let included = plan.included.iter().filter_map(|pattern| pattern.ancestors().find(|folder| folder.exists()));
    let protected = plan.protected.iter().chain([&plan.lock]).map(PathBuf::as_path);
    add(&mut protected.chain(included).filter(is_writable), PathAccess::Guarded);
    add(&mut plan.hidden.iter().chain(&plan.secrets).map(PathBuf::as_path), PathAccess::Hidden);
    let own = [(Path::new("/tmp"), &own.tmp), (&project.home, &own.home), (&project.real_home, &own.home)];
    viewed.extend(own.map(|(inside, outside)| ViewedPath {
        inside: inside.into(),
        outside: outside.clone(),
        access: PathAccess::Own,
    }));
    viewed
}
