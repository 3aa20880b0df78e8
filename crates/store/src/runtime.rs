//! Lets async code run blocking work without stalling the other tasks on its thread, and blocking code wait for async work.

use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime, RuntimeFlavor};
use tokio::task::block_in_place;
use tokio::time::timeout;

use crate::error::StoreError;

/// A Tokio runtime that can be used and dropped from inside another runtime.
pub(crate) struct NestedRuntime(Option<Runtime>);

/// Runs slow or blocking work from async code. On a multi-threaded Tokio runtime, another thread takes over this
/// thread's tasks meanwhile.
pub fn blocking<T>(work: impl FnOnce() -> T) -> T {
    if flavor() == Some(RuntimeFlavor::MultiThread) { block_in_place(work) } else { work() }
}

impl NestedRuntime {
    pub fn new() -> Result<Self, StoreError> {
        let runtime = Builder::new_current_thread().enable_all().build();
        Ok(Self(Some(runtime.map_err(|error| StoreError::Database(error.to_string()))?)))
    }

    /// Blocks until `work` completes, and returns `None` if it takes longer than `limit`.
    pub fn block_on_with_timeout<T: Send>(&self, limit: Duration, work: impl Future<Output = T> + Send) -> Option<T> {
        let wait = || self.0.as_ref()?.block_on(async { timeout(limit, work).await.ok() });
        // Tokio forbids entering one runtime from inside another, and a single-threaded runtime does not support
        // `block_in_place`. In that case the wait happens on a temporary thread.
        if flavor() == Some(RuntimeFlavor::CurrentThread) {
            std::thread::scope(|scope| scope.spawn(wait).join().ok()?)
        } else {
            blocking(wait)
        }
    }
}

impl Drop for NestedRuntime {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

/// Returns the kind of Tokio runtime that this thread belongs to, or `None` outside a runtime.
fn flavor() -> Option<RuntimeFlavor> {
    Handle::try_current().ok().map(|runtime| runtime.runtime_flavor())
}
