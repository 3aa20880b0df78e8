//! Copies into the store whatever a scan has marked as changed.

use std::io::{self, Read};
use std::time::{Duration, Instant};

use rustix::io::Errno;

use crate::error::SnapshotError;
use crate::folder::{OpenFolder, TO_READ, is_forbidden, is_replaced};
use crate::limits::SnapshotLimits;
use crate::node::{SeenContent, SeenNode};
use crate::objects::{ObjectKind, ObjectStore, SnapshotId};
use crate::tree::{EntryKind, TreeEntry, write_tree};

/// A file up to this size is read into memory once, so that it does no harm if it is cut short meanwhile.
const MAX_BUFFERED_BYTES: u64 = 8 << 20;
const TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) struct ProjectCapture<'a> {
    objects: &'a mut ObjectStore,
    limits: &'a SnapshotLimits,
    deadline: Instant,
    /// Whether something was moved or replaced after the scan. If so, another scan may find it under a new name.
    pub has_missed_something: bool,
}

impl<'a> ProjectCapture<'a> {
    pub fn new(objects: &'a mut ObjectStore, limits: &'a SnapshotLimits) -> Self {
        Self { objects, limits, deadline: Instant::now() + TIMEOUT, has_missed_something: false }
    }

    /// Stores a node that is in the folder `parent`. Returns its entry, or `None` if there is nothing to keep.
    pub fn node(&mut self, parent: &OpenFolder, node: &mut SeenNode) -> Result<Option<TreeEntry>, SnapshotError> {
        if node.id.is_none() && !matches!(node.content, SeenContent::Nothing) {
            match self.store(parent, node) {
                Ok(id) => node.id = Some(id),
                Err(SnapshotError::Io(error)) => self.recover(node, error)?,
                Err(error) => return Err(error),
            }
        }
        let (kind, permissions) = match &node.content {
            SeenContent::Nothing => return Ok(None),
            SeenContent::File => (EntryKind::File, node.stamp.permissions()),
            SeenContent::Folder(folder) => (folder.kind, node.stamp.permissions()),
            SeenContent::Link => (EntryKind::Link, 0),
            SeenContent::LeftOut => (EntryKind::LeftOut, 0),
        };
        Ok(node.id.map(|id| TreeEntry { kind, permissions, id }))
    }

    fn store(&mut self, parent: &OpenFolder, node: &mut SeenNode) -> Result<SnapshotId, SnapshotError> {
        if Instant::now() > self.deadline {
            return Err(SnapshotError::TimedOut);
        }
        match &mut node.content {
            SeenContent::Nothing | SeenContent::LeftOut => self.write_blob(&[]),
            SeenContent::Link => self.write_blob(&parent.link_target(&node.name)?),
            SeenContent::File => {
                let (mut file, stamp) = parent.file(&node.name)?;
                if stamp.bytes > self.limits.file_bytes.max(node.stamp.bytes) {
                    return Err(Errno::FBIG.into());
                }
                if stamp.bytes > MAX_BUFFERED_BYTES {
                    return self.objects.write(ObjectKind::Blob, &mut file, stamp.bytes).map_err(of_store);
                }
                let mut content = Vec::with_capacity(stamp.bytes.try_into().unwrap_or_default());
                file.take(stamp.bytes).read_to_end(&mut content)?;
                self.write_blob(&content)
            }
            SeenContent::Folder(folder) => {
                let (open, mut entries) = (parent.folder(&node.name, &node.stamp, TO_READ)?, Vec::new());
                for child in &mut folder.nodes {
                    let entry = self.node(&open, child)?;
                    entries.extend(entry.map(|entry| (child.name.as_os_str(), entry)));
                }
                let id = write_tree(self.objects, entries).map_err(of_store)?;
                folder.add_up_load();
                Ok(id)
            }
        }
    }

    /// Deals with a file that is no longer what the scan saw, or that belongs to another account.
    fn recover(&mut self, node: &mut SeenNode, error: io::Error) -> Result<(), SnapshotError> {
        let (code, is_cut_short) = (Errno::from_io_error(&error), error.kind() == io::ErrorKind::UnexpectedEof);
        if code.is_some_and(is_replaced) {
            node.replace(SeenContent::Nothing);
        } else if is_cut_short || code.is_some_and(|code| is_forbidden(code) || code == Errno::FBIG) {
            node.replace(SeenContent::LeftOut);
            node.id = Some(self.write_blob(&[])?);
        } else {
            return Err(error.into());
        }
        if !code.is_some_and(is_forbidden) {
            node.is_settled = false;
            self.has_missed_something = true;
        }
        Ok(())
    }

    fn write_blob(&mut self, content: &[u8]) -> Result<SnapshotId, SnapshotError> {
        self.objects.write_bytes(ObjectKind::Blob, content).map_err(of_store)
    }
}

/// Hides the code of an error in writing to the store, so that it is never mistaken for a project's file going away.
fn of_store(error: io::Error) -> SnapshotError {
    io::Error::new(error.kind(), error).into()
}
