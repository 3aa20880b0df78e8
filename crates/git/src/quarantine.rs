//! Takes a program's pack into a temporary repository that borrows the mirror's objects, and checks it there.
//!
//! The repository has no refs at all. Git would prefer a ref to an object id of the same spelling in some commands, and
//! whoever can push to the server chooses the names of its refs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Seek;
use std::os::unix::fs::FileExt;

use tempfile::TempDir;
use tokio::time::Instant;

use crate::command::GitCommand;
use crate::error::GitError;
use crate::mirror::Mirror;
use crate::names::ObjectId;
use crate::repository;
use crate::request::PushRequest;

const MAX_OBJECTS: u32 = 1_000_000;
/// The most that the new objects may hold together, once they are unpacked.
const MAX_UNPACKED_BYTES: u64 = 4 << 30;
/// The most memory that git may ask for at once. This stops a small delta that expands to an enormous object.
const MAX_ALLOCATION: &str = "512m";
/// The most memory that one git process may use in all while it examines a push.
const MAX_MEMORY_BYTES: u64 = 1 << 30;
/// Git streams a file above this size, and does not hold it in memory.
pub(crate) const STREAM_ABOVE: &str = "core.bigFileThreshold=32m";
/// Makes git check every object. These three faults are harmless, and old repositories have them.
const STRICT: &str = "--strict=zeroPaddedFilemode=ignore,badTimezone=ignore,missingSpaceBeforeDate=ignore";

/// A push whose objects have been checked. Dropping it removes them.
pub struct Quarantine {
    // This comes before `mirror`, so that it is removed while the mirror's folder is still locked.
    pub(crate) folder: TempDir,
    pub(crate) mirror: Mirror,
    pub(crate) request: PushRequest,
    /// The objects that the new ids reach and the server's refs do not, with an id on each line.
    pub(crate) new_objects: Vec<u8>,
    /// The commit behind each old and new id that is a commit or an annotated tag of one.
    pub(crate) commits: BTreeMap<ObjectId, ObjectId>,
}

impl Quarantine {
    /// Checks a push. `pack` is the request's body, at the position where parsing `request` left it.
    pub async fn receive(
        mirror: Mirror,
        request: PushRequest,
        pack: File,
        deadline: Instant,
    ) -> Result<Self, GitError> {
        if request.format != mirror.server.format {
            return Err(GitError::unacceptable("its object format is not that of the server's repository"));
        }
        let folder = mirror.folder.scratch()?;
        repository::create(folder.path(), request.format)?;
        // The path is relative to the quarantine's own `objects` folder, so it needs no quoting.
        fs::write(folder.path().join("objects/info/alternates"), "../../../mirror.git/objects\n")?;
        let mut quarantine = Self { folder, mirror, request, new_objects: Vec::new(), commits: BTreeMap::new() };
        quarantine.check_names()?;
        if !quarantine.request.new_ids().is_empty() {
            quarantine.index(pack, deadline).await?;
            quarantine.new_objects = quarantine.list_new_objects(deadline).await?;
            quarantine.check_unpacked_size(deadline).await?;
        }
        quarantine.commits = quarantine.find_commits(deadline).await?;
        Ok(quarantine)
    }

    pub fn request(&self) -> &PushRequest {
        &self.request
    }

    pub(crate) fn git(&self, deadline: Instant) -> GitCommand {
        GitCommand::new(self.folder.path(), deadline)
            .limit_memory(MAX_MEMORY_BYTES)
            .env("GIT_ALLOC_LIMIT", MAX_ALLOCATION)
            .setting(STREAM_ABOVE)
    }

    /// Returns the input for `git rev-list --stdin` that selects what the new ids reach and the server's refs do not.
    pub(crate) fn new_revisions(&self) -> String {
        let wanted = self.request.new_ids().into_iter().map(|id| format!("{id}\n"));
        wanted.chain(self.mirror.server.ids().into_iter().map(|id| format!("^{id}\n"))).collect()
    }

    /// Refuses a name that `git push` would take as short for another ref, because it would then update that ref.
    fn check_names(&self) -> Result<(), GitError> {
        let commands = &self.request.commands;
        for name in commands.iter().map(|command| &command.name) {
            let clash = name.expansions().find(|other| {
                self.mirror.server.refs.contains_key(other)
                    || commands.binary_search_by(|command| command.name.cmp(other)).is_ok()
            });
            if let Some(other) = clash {
                return Err(GitError::unacceptable(format!("git could mistake {name} for {other}")));
            }
        }
        Ok(())
    }

    async fn index(&self, mut pack: File, deadline: Instant) -> Result<(), GitError> {
        let mut header = [0; 12];
        let start = pack.stream_position()?;
        let (Ok(()), [b'P', b'A', b'C', b'K', _, _, _, _, count @ ..]) =
            (pack.read_exact_at(&mut header, start), header)
        else {
            return Err(GitError::unacceptable("its pack is missing"));
        };
        if u32::from_be_bytes(count) > MAX_OBJECTS {
            return Err(GitError::unacceptable(format!("its pack has more than {MAX_OBJECTS} objects")));
        }
        let git = self.git(deadline).args(["index-pack", "--stdin", "--fix-thin", "--threads=1", STRICT]);
        git.input_file(pack).run().await.map(drop).map_err(blame_push("its pack cannot be used"))
    }

    /// Lists the new objects, which fails unless every one of them is present.
    async fn list_new_objects(&self, deadline: Instant) -> Result<Vec<u8>, GitError> {
        let git = self.git(deadline).args(["rev-list", "--objects", "--no-object-names", "--stdin"]);
        let listed = git.input(self.new_revisions()).run().await;
        listed.map_err(blame_push("it needs objects that neither its pack nor the server has"))
    }

    async fn check_unpacked_size(&self, deadline: Instant) -> Result<(), GitError> {
        let git = self.git(deadline).args(["cat-file", "--buffer", "--batch-check=%(objectsize)"]);
        let sizes = git.input(self.new_objects.as_slice()).text().await?;
        let total = sizes.lines().try_fold(0, |total: u64, size| total.checked_add(size.parse().ok()?));
        if total.ok_or_else(GitError::unexpected_output)? > MAX_UNPACKED_BYTES {
            return Err(GitError::unacceptable(format!("it unpacks to more than {} GiB", MAX_UNPACKED_BYTES >> 30)));
        }
        Ok(())
    }

    /// Finds the commit behind each id. A ref may not be given anything else, since a bare file or tree would reach the
    /// server without appearing in the description.
    async fn find_commits(&self, deadline: Instant) -> Result<BTreeMap<ObjectId, ObjectId>, GitError> {
        let commands = &self.request.commands;
        let ids = Vec::from_iter(commands.iter().flat_map(|command| [&command.old, &command.new]).flatten());
        let questions = String::from_iter(ids.iter().map(|id| format!("{id}^{{commit}}\n")));
        let answers =
            self.git(deadline).args(["cat-file", "--batch-check=%(objectname)"]).input(questions).text().await?;
        let found = ids.into_iter().zip(answers.lines());
        let commits =
            BTreeMap::from_iter(found.filter_map(|(id, answer)| Some((id.clone(), ObjectId::parse(answer)?))));
        match commands.iter().find(|command| command.new.as_ref().is_some_and(|new| !commits.contains_key(new))) {
            Some(command) => Err(GitError::unacceptable(format!("{} would not point to a commit", command.name))),
            None => Ok(commits),
        }
    }
}

/// Returns a function that turns git's failure into a fault of the push.
fn blame_push(clause: &str) -> impl Fn(GitError) -> GitError {
    move |error| match error {
        GitError::Failed(why) => GitError::unacceptable(format!("{clause}: {why}")),
        other => other,
    }
}
