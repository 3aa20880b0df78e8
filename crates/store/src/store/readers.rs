//! A pool of database connections for reading.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use deadpool::managed::{Manager, Metrics, Object, Pool, PoolError, QueueMode, RecycleError, RecycleResult};
use futures_util::FutureExt;
use tokio::task::unconstrained;

use crate::backend::ReadConnection;
use crate::error::StoreError;
use crate::location::Location;
use crate::runtime::{NestedRuntime, blocking};

/// The maximum number of read connections that one node opens to PostgreSQL.
const MAX_POSTGRES_READERS: usize = 8;
/// SQLite gets a connection for each thread that is reading, so its limit is above the gate's number of threads.
const MAX_SQLITE_READERS: usize = 1024;
/// How long a read waits for a free connection before it fails.
const CHECKOUT_TIMEOUT: Duration = Duration::from_secs(5);

/// A pool of read connections to one store, which are opened on demand.
pub(crate) struct ReaderPool {
    pool: Pool<ReaderSource>,
}

/// Opens and tests the pool's connections.
struct ReaderSource {
    location: Location,
}

impl ReaderPool {
    pub fn new(location: Location) -> Result<Self, StoreError> {
        let max_size = if location.is_shared() { MAX_POSTGRES_READERS } else { MAX_SQLITE_READERS };
        let pool = Pool::builder(ReaderSource { location }).max_size(max_size).queue_mode(QueueMode::Lifo).build();
        Ok(Self { pool: pool.map_err(|error| StoreError::Database(error.to_string()))? })
    }

    /// Runs `query` on a pooled connection. It runs on the caller's thread, because reads are short and never wait for
    /// the writer. If the query fails, the idle connections are closed too, since each of them might otherwise take a
    /// full timeout to be found dead.
    pub fn with_connection<T>(
        &self,
        query: impl FnOnce(&dyn ReadConnection) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let read = || {
            let reader = self.check_out()?;
            // A connection that an error or a panic has interrupted may still hold an old snapshot.
            let answer = catch_unwind(AssertUnwindSafe(|| query(&**reader)));
            if !matches!(answer, Ok(Ok(_))) {
                drop(Object::take(reader));
                self.close();
            }
            answer.unwrap_or_else(|panic| resume_unwind(panic))
        };
        if self.pool.manager().location.is_shared() { blocking(read) } else { read() }
    }

    /// Closes the idle connections.
    pub fn close(&self) {
        drop(self.pool.retain(|_, _| false));
    }

    fn check_out(&self) -> Result<Object<ReaderSource>, StoreError> {
        // The manager's methods block, so the pool answers at once unless every connection is in use.
        let answer = match unconstrained(self.pool.get()).now_or_never() {
            Some(answer) => Some(answer),
            None => NestedRuntime::new()?.block_on_with_timeout(CHECKOUT_TIMEOUT, self.pool.get()),
        };
        match answer {
            Some(Ok(reader)) => Ok(reader),
            Some(Err(PoolError::Backend(error))) => Err(error),
            Some(Err(_)) | None => Err(StoreError::Full),
        }
    }
}

impl Manager for ReaderSource {
    type Type = Box<dyn ReadConnection>;
    type Error = StoreError;

    async fn create(&self) -> Result<Box<dyn ReadConnection>, StoreError> {
        self.location.reader()
    }

    async fn recycle(&self, reader: &mut Box<dyn ReadConnection>, _: &Metrics) -> RecycleResult<StoreError> {
        if reader.is_open() { Ok(()) } else { Err(RecycleError::message("it was closed while it was idle")) }
    }
}
