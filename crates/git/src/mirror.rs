//! Keeps the gate's own copy of each repository, which holds only what the server sent.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep, timeout_at};

use crate::command::GitCommand;
use crate::error::GitError;
use crate::folders::{MirrorFolder, blocking, fit_within, forget_refs, remove_folder};
use crate::names::ObjectFormat;
use crate::remote::{GitRemote, read_from_server};
use crate::repository::{self, ServerRefs};

/// The most requests that use mirrors at once. Others wait for their turn.
const MAX_USERS: usize = 32;
/// Each fetch adds a pack. The small ones are merged once there are more than this.
const MAX_PACKS: usize = 30;
/// The most space that all the mirrors may take, and how often that is measured while one of them is being fetched.
const MAX_TOTAL_BYTES: u64 = 20 << 30;
const MEASURING_INTERVAL: Duration = Duration::from_secs(1);

/// All the mirrors under one folder.
pub struct Mirrors {
    root: PathBuf,
    users: Arc<Semaphore>,
    max_bytes: u64,
}

/// One mirror, with the refs that the server advertised when it was refreshed.
///
/// The mirror may also hold objects that the server has since dropped. Only what these refs reach counts as being on
/// the server.
pub struct Mirror {
    pub(crate) folder: MirrorFolder,
    pub(crate) server: Arc<ServerRefs>,
    _turn: OwnedSemaphorePermit,
}

impl Mirrors {
    /// Keeps mirrors under `root`, which is made when it is first needed.
    pub fn new(root: PathBuf) -> Self {
        Self { root, users: Arc::new(Semaphore::new(MAX_USERS)), max_bytes: MAX_TOTAL_BYTES }
    }

    /// Sets another limit on the space that all the mirrors take.
    #[must_use]
    pub fn with_max_bytes(self, max_bytes: u64) -> Self {
        Self { max_bytes, ..self }
    }

    /// Brings a mirror up to date with the server. `owner` holds the names, such as an upstream's and a tenant's, that
    /// keep this mirror apart from other mirrors of the same URL.
    pub async fn refresh(&self, owner: &[&str], remote: &GitRemote, deadline: Instant) -> Result<Mirror, GitError> {
        let refreshed = tokio::select! {
            fetched = Box::pin(self.fetch(owner, remote, deadline)) => fetched,
            error = self.wait_until_full() => Err(error),
        };
        let fitted = match refreshed {
            Ok(mirror) => self.fit().await.map(|()| mirror),
            Err(error) => Err(error),
        };
        if fitted.is_err() {
            // This mirror is no longer in use, so it can now be removed if it is the one that does not fit.
            drop(self.fit().await);
        }
        fitted
    }

    /// Returns a mirror as it is if it was refreshed within `max_age`, and otherwise refreshes it. One fetch takes
    /// several requests, of which only the first needs to reach the server.
    pub async fn recent(
        &self,
        owner: &[&str],
        remote: &GitRemote,
        max_age: Duration,
        deadline: Instant,
    ) -> Result<Mirror, GitError> {
        let (folder, turn) = self.open(owner, remote, deadline).await?;
        let git_dir = folder.git_dir();
        let load = move || {
            let age = fs::metadata(git_dir.join("packed-refs")).ok()?.modified().ok()?.elapsed().ok()?;
            ServerRefs::load(&git_dir).filter(|_| age < max_age)
        };
        if let Some(server) = blocking(move || Ok(load())).await? {
            return Ok(Mirror { folder, server: Arc::new(server), _turn: turn });
        }
        drop((folder, turn));
        self.refresh(owner, remote, deadline).await
    }

    async fn fetch(&self, owner: &[&str], remote: &GitRemote, deadline: Instant) -> Result<Mirror, GitError> {
        let (folder, turn) = self.open(owner, remote, deadline).await?;
        let _fetch_lock = folder.lock_for_fetch(deadline).await?;
        let mut server = Arc::new(list_refs(&folder, remote, deadline).await?);
        if let Err(error) = update(&folder, &server, remote, deadline).await {
            // A server may refuse to send an id that it no longer advertises, so try once more if its refs have moved.
            let newer = Arc::new(list_refs(&folder, remote, deadline).await?);
            if newer == server {
                return Err(error);
            }
            server = newer;
            update(&folder, &server, remote, deadline).await?;
        }
        Ok(Mirror { folder, server, _turn: turn })
    }

    /// Keeps making room for the mirrors that are growing, and returns once there is none.
    async fn wait_until_full(&self) -> GitError {
        loop {
            sleep(MEASURING_INTERVAL).await;
            if let Err(error) = self.fit().await {
                return error;
            }
        }
    }

    async fn fit(&self) -> Result<(), GitError> {
        let (root, max_bytes) = (self.root.clone(), self.max_bytes);
        blocking(move || fit_within(&root, max_bytes)).await
    }

    async fn open(
        &self,
        owner: &[&str],
        remote: &GitRemote,
        deadline: Instant,
    ) -> Result<(MirrorFolder, OwnedSemaphorePermit), GitError> {
        let turn = timeout_at(deadline, Arc::clone(&self.users).acquire_owned()).await;
        let turn = turn.ok().and_then(Result::ok).ok_or(GitError::Busy)?;
        let mut digest = Sha256::new();
        for part in owner.iter().chain([&remote.url()]) {
            digest.update(format!("{}:{part}", part.len()));
        }
        let (root, name) = (self.root.clone(), hex::encode(digest.finalize()));
        Ok((blocking(move || MirrorFolder::open(&root, &name)).await?, turn))
    }
}

async fn list_refs(folder: &MirrorFolder, remote: &GitRemote, deadline: Instant) -> Result<ServerRefs, GitError> {
    let git = || remote.connect(GitCommand::without_repository(deadline));
    let listing = read_from_server(git().args(["ls-remote", "--symref", "--", remote.url()])).await?;
    if let Some(server) = ServerRefs::parse(&listing) {
        return Ok(server);
    }
    // Only a clone tells the object format and the default branch of an empty repository.
    let clone = folder.scratch()?;
    let arguments = ["clone", "--quiet", "--bare", "--template=", "--", remote.url()];
    read_from_server(git().args(arguments).args([clone.path()])).await?;
    let format = GitCommand::new(clone.path(), deadline).args(["rev-parse", "--show-object-format"]).text().await?;
    let format = ObjectFormat::parse(format.trim()).ok_or_else(GitError::unexpected_output)?;
    Ok(ServerRefs { format, default_branch: repository::read_head(clone.path()), refs: BTreeMap::new() })
}

/// Fetches the objects that the mirror lacks, and then gives it the server's refs. The caller holds the fetch lock.
async fn update(
    folder: &MirrorFolder,
    server: &Arc<ServerRefs>,
    remote: &GitRemote,
    deadline: Instant,
) -> Result<(), GitError> {
    let (git_dir, format) = (folder.git_dir(), server.format);
    let (stored, pack_count) = blocking(move || prepare(&git_dir, format)).await?;
    let git_dir = folder.git_dir();
    let missing = String::from_iter(server.ids().difference(&stored.ids()).map(|id| format!("{id}\n")));
    if !missing.is_empty() {
        // Git writes a pack to disk before it names it, which it does not do for loose objects.
        let git = remote.connect(GitCommand::new(&git_dir, deadline)).setting("fetch.unpackLimit=1");
        let options = ["--quiet", "--no-tags", "--no-prune", "--no-write-fetch-head", "--recurse-submodules=no"];
        read_from_server(git.args(["fetch"]).args(options).args(["--stdin", "--", remote.url()]).input(missing))
            .await?;
    }
    if pack_count > MAX_PACKS {
        // This drops no object, so it is safe while others read the mirror. If it fails, the mirror is only slower.
        let _ = GitCommand::new(&git_dir, deadline).args(["repack", "-d", "-n", "-q", "--geometric=2"]).run().await;
    }
    let server = Arc::clone(server);
    blocking(move || Ok(server.store(&git_dir)?)).await
}

/// Makes the repository if there is no usable one, and removes what an interrupted fetch left in it. Returns its refs
/// and the number of its packs.
fn prepare(git_dir: &Path, format: ObjectFormat) -> Result<(ServerRefs, usize), GitError> {
    let Some(stored) = ServerRefs::load(git_dir).filter(|stored| stored.format == format) else {
        forget_refs(git_dir)?;
        remove_folder(git_dir)?;
        repository::create(git_dir, format)?;
        return Ok((ServerRefs { format, default_branch: None, refs: BTreeMap::new() }, 0));
    };
    let mut pack_count = 0;
    for entry in fs::read_dir(git_dir.join("objects/pack"))? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with("tmp_") || name.starts_with(".tmp-") || name.ends_with(".keep") {
            fs::remove_file(entry.path())?;
        } else if name.ends_with(".pack") {
            pack_count += 1;
        }
    }
    Ok((stored, pack_count))
}
