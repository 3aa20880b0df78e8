//! Shows a caller everything that a push adds to the server, so that it can look for secrets.

use tokio::time::Instant;

use crate::error::GitError;
use crate::quarantine::Quarantine;

/// How much of one piece is repeated at the start of the next, so that any text of this length is whole in some piece.
const OVERLAP_BYTES: usize = 4 << 10;
const PIECE_BYTES: usize = 256 << 10;

impl Quarantine {
    /// Passes the content of the new objects to `search`, piece by piece, and returns the first thing that it finds.
    /// The content is that of every commit, tag, folder listing and file, even a file that a later commit removes. The
    /// pieces are the same whenever the same push is scanned.
    pub async fn scan<T>(
        &self,
        mut search: impl FnMut(&str) -> Option<T>,
        deadline: Instant,
    ) -> Result<Option<T>, GitError> {
        let git = self.git(deadline).args(["cat-file", "--buffer", "--batch=%(objecttype)"]);
        let (mut objects, mut pending) = (git.input(self.new_objects.as_slice()).spawn()?, Vec::new());
        while let Some(chunk) = objects.next_chunk().await? {
            pending.extend(chunk);
            while let Some(piece) = pending.get(..PIECE_BYTES) {
                if let Some(found) = search(&String::from_utf8_lossy(piece)) {
                    return Ok(Some(found));
                }
                pending.drain(..PIECE_BYTES - OVERLAP_BYTES);
            }
        }
        Ok(search(&String::from_utf8_lossy(&pending)))
    }
}
