//! Builds the proposals of `trainstop outside`, and says which folders an agent may ask to read.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use crate::base::problem::Problem;
use crate::model::confinement::Confinement;
use crate::model::proposal::Proposal;
use crate::policy::{OUTSIDE_READ_TOOL, OUTSIDE_TOOL};
use crate::values::project_view::{PathAccess, ProjectView};

/// The folders of the system that hold other programs' sockets or live state.
const SYSTEM_STATE: [&str; 4] = ["/dev", "/proc", "/run", "/sys"];
/// The folders that everyone shares. A folder inside one can be asked for.
const SHARED: [&str; 4] = ["/home", "/tmp", "/var/lib", "/var/tmp"];

/// Builds the proposal to run a command. `snapshot` identifies the project's files as they are now, so that an approval
/// does not cover the same command once they have changed.
pub fn outside_proposal(
    command: &[String],
    folder: &str,
    (project, snapshot): (Option<&str>, Option<&str>),
    action_id: String,
) -> Result<Proposal, Problem> {
    let command = shlex::Quoter::new().allow_nul(true).join(command.iter().map(String::as_str)).unwrap_or_default();
    let arguments = [("command", json!(command)), ("cwd", json!(folder)), ("snapshot", json!(snapshot))];
    proposal_of(OUTSIDE_TOOL, &arguments, project, action_id)
}

/// Builds the proposal to add a folder, read-only, to the conversation's sandbox.
pub fn outside_read_proposal(folder: &str, project: Option<&str>, action_id: String) -> Result<Proposal, Problem> {
    let proposal = proposal_of(OUTSIDE_READ_TOOL, &[("folder", json!(folder))], project, action_id)?;
    Ok(Proposal { project: project.map(str::to_owned), ..proposal })
}

/// Returns why an agent may not ask to read a whole folder, as a clause. All paths are real. `linked` holds
/// the folders to which the hidden entries of the home folder are symbolic links.
pub fn refusal_to_read(folder: &Path, (home, linked): (&Path, &[PathBuf]), view: &ProjectView) -> Option<&'static str> {
    let is_system = SYSTEM_STATE.iter().any(|system| folder.starts_with(system))
        || SHARED.iter().any(|shared| Path::new(shared).starts_with(folder));
    let first_in_home = folder.strip_prefix(home).ok().and_then(|rest| rest.iter().next());
    let is_hidden = first_in_home.is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
        || linked.iter().any(|target| target.starts_with(folder) || folder.starts_with(target));
    match view.entry_of(folder).map(|entry| entry.access) {
        _ if home.starts_with(folder) || is_system => Some("it holds far more than one project"),
        Some(PathAccess::Hidden) => Some("it holds secrets or the gate's own files"),
        Some(_) => Some("the sandbox has it already"),
        None if is_hidden => Some("programs keep their credentials in the home folder's hidden folders"),
        None => None,
    }
}

fn proposal_of(
    tool: &str,
    arguments: &[(&str, Value)],
    project: Option<&str>,
    action_id: String,
) -> Result<Proposal, Problem> {
    let arguments = Map::from_iter(arguments.iter().map(|(name, value)| ((*name).to_owned(), value.clone())));
    let confinement = Some(Confinement { project: project.map(str::to_owned), effect: None, gaps: Vec::new() });
    Ok(Proposal { confinement, ..Proposal::new(tool.to_owned(), arguments, Some(action_id))?.for_hook(None) })
}
