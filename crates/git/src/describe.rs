//! Works out what a push does, from its objects. Nothing here depends on how the program packed them, so the same push
//! to the same refs always has the same description.

use std::collections::BTreeSet;

use tokio::time::Instant;

use crate::error::GitError;
use crate::names::ObjectId;
use crate::quarantine::Quarantine;
use crate::request::RefCommand;

const MAX_LISTED_COMMITS: usize = 100;
const MAX_LISTED_FILES: usize = 1000;
const MAX_TOUCHED_FILES: usize = 500_000;
/// Git holds a commit's whole list of paths in memory before it prints one, and a few trees can name billions of paths.
const MAX_DIFF_MEMORY_BYTES: u64 = 400 << 20;
/// The most characters of an author or a subject, and of a path.
const MAX_LINE_CHARS: usize = 200;
const MAX_PATH_CHARS: usize = 1000;

/// What a push would do to the server. The lists of commits and files are cut short, and their counts are not.
#[derive(Debug, PartialEq, Eq)]
pub struct PushDescription {
    pub updates: Vec<DescribedUpdate>,
    /// The commits that the server does not have yet, each before its parents. After them come the commits that the
    /// server has, and that the push adds to a ref, as it does when it moves `main` to another branch's tip. For a new
    /// ref, those are the commits that no branch has, such as the commits of a stranger's pull request.
    pub commits: Vec<DescribedCommit>,
    pub commit_count: usize,
    /// The paths that any of those commits touches, with the new commits' paths first. A merge touches every file in
    /// which it differs from any of its parents. A forced update also touches every file that it changes or takes away.
    pub files: Vec<String>,
    pub file_count: usize,
}

/// What a push would do to one ref.
#[derive(Debug, PartialEq, Eq)]
pub struct DescribedUpdate {
    pub command: RefCommand,
    pub change: RefChange,
    /// How many commits the ref would no longer reach, or `None` if the mirror does not have its old commit.
    pub lost_commits: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefChange {
    Create,
    FastForward,
    /// The update moves a tag, or cannot be shown to keep all of the ref's history.
    Force,
    Delete,
}

/// One commit. Its author and its subject are whatever the commit claims.
#[derive(Debug, PartialEq, Eq)]
pub struct DescribedCommit {
    pub id: ObjectId,
    pub author: String,
    pub subject: String,
    /// Whether a ref on the server already reaches the commit.
    pub is_on_server: bool,
}

impl Quarantine {
    pub async fn describe(&self, deadline: Instant) -> Result<PushDescription, GitError> {
        let new = self.list_commits(self.new_revisions(), deadline).await?;
        let mut seen = BTreeSet::from_iter(new.iter().cloned());
        let (mut updates, mut moved) = (Vec::new(), Vec::new());
        for command in &self.request.commands {
            updates.push(self.describe_update(command, deadline).await?);
        }
        for revisions in self.gained_revisions() {
            let gained = self.list_commits(revisions, deadline).await?;
            moved.extend(gained.into_iter().filter(|id| seen.insert(id.clone())));
        }
        let lines = |commits: &[ObjectId]| String::from_iter(commits.iter().map(|id| format!("{id}\n")));
        let new_paths = self.touched_paths(lines(&new), deadline).await?;
        let mut moved_paths = self.touched_paths(lines(&moved), deadline).await?;
        moved_paths.extend(self.touched_paths(self.forced_pairs(&updates), deadline).await?);
        let files = || new_paths.iter().chain(moved_paths.difference(&new_paths));
        let mut commits = self.describe_commits(&new, MAX_LISTED_COMMITS, false, deadline).await?;
        commits.extend(self.describe_commits(&moved, MAX_LISTED_COMMITS - commits.len(), true, deadline).await?);
        Ok(PushDescription {
            updates,
            commits,
            commit_count: new.len() + moved.len(),
            files: files().take(MAX_LISTED_FILES).map(|path| path_text(path)).collect(),
            file_count: files().count(),
        })
    }

    async fn describe_update(&self, command: &RefCommand, deadline: Instant) -> Result<DescribedUpdate, GitError> {
        let old_commit = self.commit_behind(command.old.as_ref());
        let change = match (&command.old, &command.new) {
            (None, _) => RefChange::Create,
            (Some(_), None) => RefChange::Delete,
            (Some(old), Some(new)) if !command.name.is_tag() && self.is_ancestor(old, new, deadline).await? => {
                RefChange::FastForward
            }
            (Some(_), Some(_)) => RefChange::Force,
        };
        let lost_commits = match (change, old_commit) {
            (RefChange::Create | RefChange::FastForward, _) => Some(0),
            (RefChange::Force | RefChange::Delete, None) => None,
            (RefChange::Force | RefChange::Delete, Some(old)) => {
                let kept = command.new.iter().map(|new| format!("^{new}"));
                let count = self.git(deadline).args(["rev-list", "--count", old.as_str()]).args(kept).text().await?;
                Some(count.trim().parse().map_err(|_| GitError::unexpected_output())?)
            }
        };
        Ok(DescribedUpdate { command: command.clone(), change, lost_commits })
    }

    /// Returns the inputs for `git rev-list --stdin` that select the commits which the refs gain: one for each ref that
    /// moves, and one for all the new refs.
    fn gained_revisions(&self) -> Vec<String> {
        let (mut inputs, mut created) = (Vec::new(), String::new());
        for command in &self.request.commands {
            match (&command.new, &command.old, self.commit_behind(command.old.as_ref())) {
                (None, _, _) => {}
                (Some(new), None, _) => created += &format!("{new}\n"),
                (Some(new), Some(_), Some(old)) => inputs.push(format!("{new}\n^{old}\n")),
                (Some(new), Some(_), None) => inputs.push(format!("{new}\n")),
            }
        }
        if !created.is_empty() {
            let branches = self.mirror.server.refs.iter().filter(|(name, _)| name.is_branch());
            created.extend(branches.map(|(_, id)| format!("^{id}\n")));
            inputs.push(created);
        }
        inputs
    }

    /// Returns a line with the new and the old commit of each forced update.
    fn forced_pairs(&self, updates: &[DescribedUpdate]) -> String {
        let pair = |DescribedUpdate { command, .. }: &DescribedUpdate| {
            let (new, old) = (self.commit_behind(command.new.as_ref())?, self.commit_behind(command.old.as_ref())?);
            Some(format!("{new} {old}\n"))
        };
        updates.iter().filter(|update| update.change == RefChange::Force).filter_map(pair).collect()
    }

    fn commit_behind(&self, id: Option<&ObjectId>) -> Option<&ObjectId> {
        self.commits.get(id?)
    }

    /// Returns whether both ids are commits, not tags of commits, and `new` reaches `old`.
    async fn is_ancestor(&self, old: &ObjectId, new: &ObjectId, deadline: Instant) -> Result<bool, GitError> {
        if [old, new].into_iter().any(|id| self.commits.get(id) != Some(id)) {
            return Ok(false);
        }
        let git = self.git(deadline).args(["merge-base", "--is-ancestor", old.as_str(), new.as_str()]);
        Ok(git.output().await?.status.success())
    }

    async fn list_commits(&self, revisions: String, deadline: Instant) -> Result<Vec<ObjectId>, GitError> {
        let listed = self.git(deadline).args(["rev-list", "--topo-order", "--stdin"]).input(revisions).text().await?;
        listed.lines().map(|line| ObjectId::parse(line).ok_or_else(GitError::unexpected_output)).collect()
    }

    /// Describes the first `count` of the commits.
    async fn describe_commits(
        &self,
        commits: &[ObjectId],
        count: usize,
        is_on_server: bool,
        deadline: Instant,
    ) -> Result<Vec<DescribedCommit>, GitError> {
        let ids = String::from_iter(commits.iter().take(count).map(|id| format!("{id}\n")));
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let log = ["log", "--no-walk=unsorted", "-z", "--format=%H%n%an <%ae>%n%s", "--stdin"];
        let log = self.git(deadline).args(log).input(ids).text().await?;
        log.split_terminator('\0').take(count).map(|entry| parse_commit(entry, is_on_server)).collect()
    }

    /// Compares the commit on each line with its parents, or with the second commit if the line has one.
    async fn touched_paths(&self, commits: String, deadline: Instant) -> Result<BTreeSet<Vec<u8>>, GitError> {
        let mut paths = BTreeSet::new();
        if commits.is_empty() {
            return Ok(paths);
        }
        let diff = ["diff-tree", "--stdin", "-r", "-m", "--root", "--no-renames", "--ignore-submodules=none"];
        let git = self.git(deadline).limit_memory(MAX_DIFF_MEMORY_BYTES).args(diff).args([
            "--no-commit-id",
            "--name-only",
            "-z",
        ]);
        let too_many = || GitError::unacceptable("it touches too many files to be described; push it in parts");
        let listed = match git.input(commits).run().await {
            Err(GitError::TooMuchOutput) => return Err(too_many()),
            Err(GitError::Failed(why)) if why.to_lowercase().contains("out of memory") => return Err(too_many()),
            listed => listed?,
        };
        for path in listed.split(|byte| *byte == 0).filter(|path| !path.is_empty()) {
            if paths.insert(path.to_vec()) && paths.len() > MAX_TOUCHED_FILES {
                return Err(too_many());
            }
        }
        Ok(paths)
    }
}

fn parse_commit(entry: &str, is_on_server: bool) -> Result<DescribedCommit, GitError> {
    let mut lines = entry.splitn(3, '\n');
    let id = lines.next().and_then(ObjectId::parse).ok_or_else(GitError::unexpected_output)?;
    let mut next_line = || shorten(lines.next().unwrap_or_default(), MAX_LINE_CHARS);
    Ok(DescribedCommit { id, author: next_line(), subject: next_line(), is_on_server })
}

/// Converts a path to text, and writes each byte that is not valid UTF-8 as an escape such as `\xff`.
fn path_text(path: &[u8]) -> String {
    let pieces = path.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii()));
    shorten(&String::from_iter(pieces), MAX_PATH_CHARS)
}

fn shorten(text: &str, max_chars: usize) -> String {
    let mut characters = text.chars();
    let mut kept = String::from_iter(characters.by_ref().take(max_chars));
    kept.extend(characters.next().map(|_| '…'));
    kept
}
