//! Receives the whole body of a sandboxed program's request before anything is decided. A small body stays in memory. A
//! large one goes to a temporary file that has no name, and that is gone when the request ends.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use memchr::memmem::Finder;
use sha2::{Digest, Sha256};
use tempfile::SpooledTempFile;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout_at};
use trainstop_core::calls::proxy::{ProxiedRequest, ReceivedBody};
use trainstop_core::model::traffic::Upload;
use trainstop_core::policy::Limits;
use trainstop_core::values::method_override::MethodOverrideScanner;
use trainstop_core::values::secrets::SecretScanner;
use trainstop_core::{Problem, ProblemKind};

use crate::admission::MemoryCost;
use crate::executor::proxy::SpooledUpload;
use crate::state::{GateState, run_blocking};

/// The longest pause in a body, and the longest time that a whole body may take. A body comes from the sandbox's own
/// machine, so both are generous.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const BODY_TIMEOUT: Duration = Duration::from_secs(600);
const BLOCK_BYTES: usize = 256 << 10;
/// The largest body that is described on the async thread. It takes too little time to be worth another thread.
const MAX_INLINE_BYTES: u64 = 16 << 10;
/// The lengths of a multipart boundary that is replaced. A shorter digest could turn up in the parts by chance.
const REPLACED_BOUNDARY_LENGTHS: std::ops::RangeInclusive<usize> = 16..=70;

/// The limit on the number of bodies on disk. With `limits.upload_bytes`, it bounds the space that they take.
static DISK_SLOTS: Semaphore = Semaphore::const_new(16);

/// A body that has been received whole.
pub(super) struct Spool {
    file: SpooledTempFile,
    length: u64,
    disk_slot: Option<SemaphorePermit<'static>>,
}

pub(super) enum SpoolError {
    /// The request is at fault, as this clause says.
    Fault(String),
    /// Too many other bodies are on disk.
    NoRoom,
    Gate(Problem),
}

impl Spool {
    pub async fn receive(
        state: &GateState,
        limits: &Limits,
        mut body: impl Stream<Item = io::Result<Bytes>> + Unpin,
    ) -> Result<Self, SpoolError> {
        // The system's temporary folder is often in memory, so the state folder is used if the gate has one.
        let has_state = !state.store.is_shared();
        let folder = if has_state { state.settings.state.clone() } else { std::env::temp_dir() };
        let file = tempfile::spooled_tempfile_in(limits.request_bytes, folder);
        let mut spool = Self { file, length: 0, disk_slot: None };
        let (admission, deadline) = (state.admission(), Instant::now() + BODY_TIMEOUT);
        loop {
            let next = timeout_at(deadline.min(Instant::now() + STALL_TIMEOUT), body.next()).await;
            let Some(chunk) = next.map_err(|_| fault("its body did not arrive in time"))? else { return Ok(spool) };
            let chunk = chunk.map_err(|_| fault("its body was cut short or malformed"))?;
            spool.length += chunk.len() as u64;
            if spool.length > limits.upload_bytes {
                return Err(fault(&too_large(limits)));
            }
            if spool.length <= limits.request_bytes as u64 {
                admission.reserve(2 * spool.length as usize).await.map_err(SpoolError::Gate)?;
                spool.file.write_all(&chunk)
            } else {
                spool.take_disk_slot()?;
                trainstop_store::blocking(|| spool.file.write_all(&chunk))
            }
            .map_err(|cause| SpoolError::Gate(cannot_spool(&cause)))?;
        }
    }

    /// Takes the body's digest, and searches the body for secrets. A multipart body is first given a boundary that
    /// depends only on its parts, and `request` is changed to match. Programs choose a random boundary each time, so the
    /// same form would otherwise never join the action that a reviewer has approved.
    pub async fn describe(mut self, request: &mut ProxiedRequest) -> Result<(ReceivedBody, Self), Problem> {
        let (media_type, boundary) = (request.media_type(), boundary_of(request));
        let (is_small, old_boundary) = (self.length <= MAX_INLINE_BYTES, boundary.clone());
        let overrides = request.override_scanner();
        let work = move || -> io::Result<_> {
            let new_boundary = old_boundary.map(|old| self.replace_boundary(&old)).transpose()?;
            Ok((new_boundary, self.read_back(media_type, overrides)?, self))
        };
        let done = if is_small { work() } else { run_blocking(work).await? };
        let (new_boundary, received, spool) = done.map_err(|cause| cannot_spool(&cause))?;
        if let (Some(old), Some(new), Some(header)) = (boundary, new_boundary, request.headers.get_mut("content-type"))
        {
            *header = header.replace(&old, &new);
        }
        if let (Some(bytes), Some(admission)) = (&received.bytes, crate::admission::Admission::current()) {
            admission.reserve_for_body(MemoryCost::of_json(bytes)).await?;
        }
        Ok((received, spool))
    }

    /// Returns the body as an upload if the call needs one. The slot must be kept for as long as the upload is.
    pub fn into_upload(
        mut self,
        description: Upload,
        is_needed: bool,
    ) -> Result<(Option<SpooledUpload>, Option<SemaphorePermit<'static>>), Problem> {
        if !is_needed {
            return Ok((None, None));
        }
        let file = self.file.into_file().map_err(|cause| cannot_spool(&cause))?;
        Ok((Some(SpooledUpload { description, file }), self.disk_slot.take()))
    }

    /// Returns the body as a file, at its start. The slot must be kept for as long as the body or a copy of it is.
    pub fn into_file(self) -> Result<(std::fs::File, Option<SemaphorePermit<'static>>), Problem> {
        let mut file = self.file.into_file().map_err(|cause| cannot_spool(&cause))?;
        file.rewind().map_err(|cause| cannot_spool(&cause))?;
        Ok((file, self.disk_slot))
    }

    fn take_disk_slot(&mut self) -> Result<(), SpoolError> {
        if self.disk_slot.is_none() {
            self.disk_slot = Some(DISK_SLOTS.try_acquire().map_err(|_| SpoolError::NoRoom)?);
        }
        Ok(())
    }

    fn read_back(&mut self, media_type: String, mut overrides: MethodOverrideScanner) -> io::Result<ReceivedBody> {
        let (mut digest, mut scanner) = (Sha256::new(), SecretScanner::default());
        let mut bytes = (!self.file.is_rolled()).then(Vec::new);
        let mut start = 0;
        while start < self.length {
            let block = self.block_at(start, BLOCK_BYTES)?;
            digest.update(&block);
            scanner.push(&block);
            match &mut bytes {
                Some(bytes) => bytes.extend_from_slice(&block),
                None => overrides.push(&block),
            }
            start += BLOCK_BYTES as u64;
        }
        let (sha256, secret) = (hex::encode(digest.finalize()), scanner.finish().map(str::to_owned));
        let upload = Upload { media_type, bytes: self.length, sha256, secret };
        Ok(ReceivedBody { bytes, overrides_method: overrides.is_found(), upload })
    }

    /// Overwrites each occurrence of the boundary with a digest of everything else, and returns that new boundary.
    fn replace_boundary(&mut self, old: &str) -> io::Result<String> {
        let mut digest = Sha256::new();
        let blank = vec![0; old.len()];
        self.rewrite(old.as_bytes(), &blank, false, |block| digest.update(block))?;
        let new = format!("{:-<1$.1$}", hex::encode(digest.finalize()), old.len());
        self.rewrite(old.as_bytes(), new.as_bytes(), true, |_| ())?;
        Ok(new)
    }

    /// Shows `visit` the body, block by block, with `new` in place of `old`. The change is kept if `saves` is true.
    fn rewrite(&mut self, old: &[u8], new: &[u8], saves: bool, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
        let (finder, mut start) = (Finder::new(old), 0);
        while start < self.length {
            // A block is extended to the end of a boundary that starts inside it.
            let mut block = self.block_at(start, BLOCK_BYTES + old.len() - 1)?;
            let found = Vec::from_iter(finder.find_iter(&block));
            block.truncate(found.last().map_or(0, |at| at + old.len()).max(BLOCK_BYTES));
            for at in &found {
                block.splice(*at..at + old.len(), new.iter().copied());
            }
            if saves && !found.is_empty() {
                self.file.seek(SeekFrom::Start(start))?;
                self.file.write_all(&block)?;
            }
            visit(&block);
            start += block.len() as u64;
        }
        Ok(())
    }

    fn block_at(&mut self, start: u64, max_bytes: usize) -> io::Result<Vec<u8>> {
        let mut block = vec![0; (self.length - start).min(max_bytes as u64) as usize];
        self.file.seek(SeekFrom::Start(start))?;
        self.file.read_exact(&mut block)?;
        Ok(block)
    }
}

/// Returns the clause for a body that is over the limit.
pub(super) fn too_large(limits: &Limits) -> String {
    format!("its body is larger than {} bytes (limits.upload_bytes)", limits.upload_bytes)
}

fn boundary_of(request: &ProxiedRequest) -> Option<String> {
    let header = request.headers.get("content-type").filter(|_| request.media_type() == "multipart/form-data")?;
    let boundary =
        header.split(';').find_map(|parameter| parameter.trim().strip_prefix("boundary="))?.trim_matches('"');
    REPLACED_BOUNDARY_LENGTHS.contains(&boundary.len()).then(|| boundary.to_owned())
}

fn fault(clause: &str) -> SpoolError {
    SpoolError::Fault(clause.to_owned())
}

fn cannot_spool(cause: &io::Error) -> Problem {
    tracing::error!("a request's body could not be kept in a temporary file: {cause}");
    ProblemKind::Unavailable.because("The gate has no room for the request's body. Nothing was done.")
}
