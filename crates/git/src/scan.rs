//! Shows a caller everything that a push adds to the server, so that it can look for secrets.

use tokio::time::Instant;

use crate::error::GitError;
use crate::quarantine::Quarantine;

const PIECE_BYTES: usize = 256 << 10;

impl Quarantine {
    /// Passes the content of the new objects to `visit`, as one stream in pieces. It has every commit, tag, folder
    /// listing and file, even a file that a later commit removes. The same push always gives the same pieces.
    pub async fn scan(&self, mut visit: impl FnMut(&[u8]), deadline: Instant) -> Result<(), GitError> {
        let git = self.git(deadline).args(["cat-file", "--buffer", "--batch=%(objecttype)"]);
        let (mut objects, mut pending) = (git.input(self.new_objects.as_slice()).spawn()?, Vec::new());
        while let Some(chunk) = objects.next_chunk().await? {
            pending.extend_from_slice(&chunk);
            while let Some(piece) = pending.get(..PIECE_BYTES) {
                visit(piece);
                pending.drain(..PIECE_BYTES);
            }
        }
        visit(&pending);
        Ok(())
    }
}
