//! Reads and writes loose objects in a bare git repository that uses SHA-256, so `git cat-file` can read a snapshot.
//!
//! An object is written under a temporary name and then renamed, so a crash of the gate leaves none half written. It is
//! not compressed, because that would cost more time than a snapshot has. It reaches the disk shortly afterwards. An
//! object that a power cut has left short is written again, and every object is checked against its id when it is read.

use std::collections::HashSet;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::error::SnapshotError;
use crate::folder::flush_file_system;

const CONFIG: &str = "[core]\nrepositoryformatversion = 1\nbare = true\n[extensions]\nobjectformat = sha256\n";
const CHUNK_BYTES: usize = 256 << 10;
const MAX_HEADER_BYTES: u64 = 32;
/// The least that zlib adds to data which it does not compress.
const FRAMING_BYTES: u64 = 11;
/// The space that a small file takes on a disk.
const BLOCK_BYTES: u64 = 4096;
/// Up to this many files are flushed one by one. For more, flushing the whole file system is quicker.
pub(crate) const MAX_SINGLE_FLUSHES: usize = 200;

/// The id of a file's content, a folder or a whole snapshot. Equal content has an equal id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SnapshotId(#[serde(with = "hex")] pub(crate) [u8; 32]);

impl fmt::Display for SnapshotId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&hex::encode(self.0))
    }
}

#[derive(Clone, Copy)]
pub(crate) enum ObjectKind {
    Blob,
    Tree,
}

impl ObjectKind {
    fn header(self, bytes: u64) -> String {
        match self {
            Self::Blob => format!("blob {bytes}\0"),
            Self::Tree => format!("tree {bytes}\0"),
        }
    }
}

pub(crate) struct ObjectStore {
    folder: PathBuf,
    /// The files that have been written but may not have reached the disk.
    pub unflushed: Vec<PathBuf>,
    /// How much has been written since unused objects were last removed.
    pub written_bytes: u64,
}

impl ObjectStore {
    pub fn open(git_folder: &Path) -> io::Result<Self> {
        let folder = git_folder.join("objects");
        fs::create_dir_all(folder.join("drafts"))?;
        fs::create_dir_all(git_folder.join("refs"))?;
        fs::write(git_folder.join("HEAD"), "ref: refs/heads/none\n")?;
        fs::write(git_folder.join("config"), CONFIG)?;
        Ok(Self { folder, unflushed: Vec::new(), written_bytes: 0 })
    }

    pub fn write_bytes(&mut self, kind: ObjectKind, content: &[u8]) -> io::Result<SnapshotId> {
        self.write(kind, &mut io::Cursor::new(content), content.len() as u64)
    }

    /// Stores the first `bytes` of `content`, unless they are stored already. It fails with `UnexpectedEof` if there are
    /// fewer. The id is always that of the bytes that were stored, even if a file changes while it is read.
    pub fn write(&mut self, kind: ObjectKind, content: &mut (impl Read + Seek), bytes: u64) -> io::Result<SnapshotId> {
        let (header, id) = (kind.header(bytes), id_of(kind, content, bytes)?);
        let whole_bytes = header.len() as u64 + bytes + FRAMING_BYTES;
        if fs::metadata(self.path_of(id)).is_ok_and(|stored| stored.len() >= whole_bytes) {
            return Ok(id);
        }
        content.rewind()?;
        let draft = tempfile::NamedTempFile::new_in(self.folder.join("drafts"))?;
        let mut encoder = ZlibEncoder::new(BufWriter::new(draft.as_file()), Compression::none());
        encoder.write_all(header.as_bytes())?;
        let id = copy_and_hash(header.as_bytes(), content, bytes, &mut encoder)?;
        encoder.finish()?.flush()?;
        let path = self.path_of(id);
        if let Err(failed) = draft.persist(&path) {
            path.parent().map(fs::create_dir_all).transpose()?;
            failed.file.persist(&path)?;
        }
        self.unflushed.push(path);
        self.written_bytes += whole_bytes.next_multiple_of(BLOCK_BYTES);
        Ok(id)
    }

    /// Writes an object's content to `output`. If this fails, the caller must discard what was written.
    pub fn copy(&self, id: SnapshotId, max_bytes: u64, output: &mut impl Write) -> Result<(), SnapshotError> {
        let file = File::open(self.path_of(id)).map_err(missing_if_damaged)?;
        let (mut reader, mut header) = (BufReader::new(ZlibDecoder::new(file)), Vec::new());
        reader.by_ref().take(MAX_HEADER_BYTES).read_until(0, &mut header).map_err(missing_if_damaged)?;
        let bytes =
            str::from_utf8(&header).ok().and_then(|text| text.strip_suffix('\0')?.split_once(' ')?.1.parse().ok());
        let bytes: u64 = bytes.ok_or(SnapshotError::Missing)?;
        if bytes > max_bytes {
            return Err(SnapshotError::TooLarge);
        }
        let found = copy_and_hash(&header, &mut reader, bytes, output).map_err(missing_if_damaged)?;
        if found == id { Ok(()) } else { Err(SnapshotError::Missing) }
    }

    pub fn read(&self, id: SnapshotId, max_bytes: u64) -> Result<Vec<u8>, SnapshotError> {
        let mut content = Vec::new();
        self.copy(id, max_bytes, &mut content)?;
        Ok(content)
    }

    /// Returns the space that an object takes, or `None` if it is not stored.
    pub fn space_of(&self, id: SnapshotId) -> Option<u64> {
        Some(fs::metadata(self.path_of(id)).ok()?.len().next_multiple_of(BLOCK_BYTES))
    }

    /// Removes every object that is not in `used`, and whatever a crash left half written.
    pub fn remove_all_but(&mut self, used: &HashSet<SnapshotId>) -> io::Result<()> {
        for group in fs::read_dir(&self.folder)? {
            let group = group?;
            for object in fs::read_dir(group.path())? {
                let object = object?;
                let digits = [group.file_name().as_encoded_bytes(), object.file_name().as_encoded_bytes()].concat();
                if !hex::FromHex::from_hex(digits).is_ok_and(|id| used.contains(&SnapshotId(id))) {
                    fs::remove_file(object.path())?;
                }
            }
        }
        self.written_bytes = 0;
        Ok(())
    }

    fn path_of(&self, id: SnapshotId) -> PathBuf {
        let digits = id.to_string();
        let (group, rest) = digits.split_at(2);
        self.folder.join(group).join(rest)
    }
}

/// Returns the id that the first `bytes` of `content` would be stored under.
pub(crate) fn id_of(kind: ObjectKind, content: &mut impl Read, bytes: u64) -> io::Result<SnapshotId> {
    copy_and_hash(kind.header(bytes).as_bytes(), content, bytes, &mut io::sink())
}

/// Writes files of the store in `folder`, and their names, to the disk. A file that has since been removed is skipped.
pub(crate) fn flush(folder: &Path, files: &[PathBuf]) -> io::Result<()> {
    if files.len() > MAX_SINGLE_FLUSHES {
        return flush_file_system(File::open(folder)?);
    }
    let folders = HashSet::<&Path>::from_iter(files.iter().filter_map(|file| file.parent()));
    let paths = files.iter().map(PathBuf::as_path).chain(folders);
    paths.filter_map(|path| File::open(path).ok()).try_for_each(|file| file.sync_all())
}

fn copy_and_hash(header: &[u8], input: &mut impl Read, bytes: u64, output: &mut impl Write) -> io::Result<SnapshotId> {
    let (mut hash, mut chunk) = (Sha256::new_with_prefix(header), Vec::new());
    let mut left = usize::try_from(bytes).map_err(io::Error::other)?;
    while left > 0 {
        chunk.resize(left.min(CHUNK_BYTES), 0);
        input.read_exact(&mut chunk)?;
        hash.update(&chunk);
        output.write_all(&chunk)?;
        left -= chunk.len();
    }
    Ok(SnapshotId(hash.finalize().into()))
}

fn missing_if_damaged(error: io::Error) -> SnapshotError {
    use io::ErrorKind::{InvalidData, InvalidInput, NotFound, UnexpectedEof};
    if matches!(error.kind(), NotFound | UnexpectedEof | InvalidInput | InvalidData) {
        return SnapshotError::Missing;
    }
    error.into()
}
