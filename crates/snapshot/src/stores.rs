//! Keeps a store for each project, in one private folder of the gate's.
//!
//! ```text
//! FOLDER/lock             held by the one gate that uses the folder
//! FOLDER/DIGEST/project   the path that has that digest
//! FOLDER/DIGEST/objects/  the project's snapshots
//! FOLDER/DIGEST/steps     the actions that they belong to
//! FOLDER/DIGEST/interims  the snapshots that were taken while an action's processes ran
//! ```

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::Write;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use sha2::{Digest, Sha256};
use trainstop_core::ActionId;

use crate::error::SnapshotError;
use crate::limits::SnapshotLimits;
use crate::steps::KeptStep;
use crate::store::{SnapshotStore, lock};

/// How long to wait for a gate that is stopping to release the folder.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(20);

pub struct SnapshotStores {
    folder: PathBuf,
    limits: SnapshotLimits,
    open: Mutex<Option<OpenStores>>,
}

struct OpenStores {
    by_digest: BTreeMap<OsString, Arc<SnapshotStore>>,
    _lock: File,
}

impl SnapshotStores {
    /// The folder is not made until the first project needs it.
    pub fn new(folder: PathBuf) -> Self {
        Self::with_limits(folder, SnapshotLimits::default())
    }

    pub fn with_limits(folder: PathBuf, limits: SnapshotLimits) -> Self {
        Self { folder, limits, open: Mutex::new(None) }
    }

    pub fn of_project(&self, project: &Path) -> Result<Arc<SnapshotStore>, SnapshotError> {
        let digest = OsString::from(hex::encode(Sha256::digest(project.as_os_str().as_encoded_bytes())));
        self.with_stores(|stores| {
            if let Some(store) = stores.get(&digest) {
                return Ok(store.clone());
            }
            let folder = self.folder.join(&digest);
            let store = Arc::new(SnapshotStore::open(project.to_owned(), folder.clone(), self.limits)?);
            let mut name = tempfile::NamedTempFile::new_in(&folder)?;
            name.write_all(project.as_os_str().as_encoded_bytes())?;
            name.as_file().sync_all()?;
            name.persist(folder.join("project")).map_err(|failed| failed.error)?;
            stores.insert(digest, store.clone());
            Ok(store)
        })
    }

    /// Returns the step of an action, and the store that has it.
    pub fn find(&self, action: ActionId) -> Result<Option<(Arc<SnapshotStore>, KeptStep)>, SnapshotError> {
        Ok(self.all()?.into_iter().find_map(|store| store.step(action).map(|step| (store, step))))
    }

    pub fn all(&self) -> Result<Vec<Arc<SnapshotStore>>, SnapshotError> {
        if !self.folder.exists() {
            return Ok(Vec::new());
        }
        self.with_stores(|stores| Ok(stores.values().cloned().collect()))
    }

    /// Applies the limits on age and size to every project, and removes the stores that end up empty. No step stays
    /// longer than `max_age`. This is cheap when there is nothing to do, so it can be called every minute.
    pub fn prune(&self, max_age: Option<Duration>, now: SystemTime) -> Result<(), SnapshotError> {
        let mut result = Ok(());
        for store in self.all()? {
            result = result.and(match store.prune(max_age.unwrap_or(Duration::MAX), now) {
                Ok(true) => self.remove_if_unused(&store),
                pruned => pruned.map(drop),
            });
        }
        result
    }

    fn remove_if_unused(&self, store: &Arc<SnapshotStore>) -> Result<(), SnapshotError> {
        self.with_stores(|stores| {
            // The map and the caller each hold the store. Nobody else can get it while the map is locked.
            let is_unused = Arc::strong_count(store) == 2 && store.steps().is_empty();
            for (digest, _) in stores.extract_if(.., |_, other| is_unused && Arc::ptr_eq(other, store)) {
                fs::remove_dir_all(self.folder.join(digest))?;
            }
            Ok(())
        })
    }

    fn with_stores<T>(
        &self,
        work: impl FnOnce(&mut BTreeMap<OsString, Arc<SnapshotStore>>) -> Result<T, SnapshotError>,
    ) -> Result<T, SnapshotError> {
        match &mut *lock(&self.open) {
            Some(open) => work(&mut open.by_digest),
            closed => work(&mut closed.insert(self.open_all()?).by_digest),
        }
    }

    fn open_all(&self) -> Result<OpenStores, SnapshotError> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let (lock, deadline) = (File::create(self.folder.join("lock"))?, Instant::now() + LOCK_TIMEOUT);
        while let Err(error) = lock.try_lock() {
            match error {
                TryLockError::WouldBlock if Instant::now() < deadline => std::thread::sleep(LOCK_RETRY_INTERVAL),
                TryLockError::WouldBlock => return Err(SnapshotError::Busy),
                TryLockError::Error(error) => return Err(error.into()),
            }
        }
        let mut by_digest = BTreeMap::new();
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            // A store that has no name was never used.
            if let Ok(project) = fs::read(entry.path().join("project")) {
                let store = SnapshotStore::open(OsString::from_vec(project).into(), entry.path(), self.limits)?;
                by_digest.insert(entry.file_name(), Arc::new(store));
            }
        }
        Ok(OpenStores { by_digest, _lock: lock })
    }
}
