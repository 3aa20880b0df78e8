//! A blocking wrapper around one async PostgreSQL connection, for use by one thread at a time. Each connection has a
//! small Tokio runtime of its own, which runs only while a thread waits on the connection.

use std::cell::RefCell;
use std::collections::HashMap;
use std::future::poll_fn;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::yield_now;
use tokio::time::timeout;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::ToSql;
use tokio_postgres::{AsyncMessage, Client, Row, Statement};

use super::database::{Database, ReachedServer};
use crate::error::StoreError;
use crate::runtime::NestedRuntime;

/// How long to wait for a response before the database server is assumed to be unreachable.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(15);
/// How long to wait for a migration, which may have to index every row.
const MIGRATION_TIMEOUT: Duration = Duration::from_secs(60 * 60);

/// The session settings of every connection.
///
/// The timeouts make a frozen node lose the write lock before the other nodes give up waiting for it. Commits are made
/// durable even if the server's default is not. Sequential scans are disabled because every query has an index, and a
/// plan that was cached while a table was small must use that index too. Bitmap scans are disabled because they
/// lose the index's order, so a list would read all that fits before it returned one page.
const SETTINGS: &str = "
    SET idle_in_transaction_session_timeout = '5s'; SET tcp_user_timeout = '5s'; SET lock_timeout = '8s'; SET default_transaction_isolation = 'read committed';
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off; SET plan_cache_mode = force_generic_plan;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

pub(super) type SqlParams<'a> = &'a [&'a (dyn ToSql + Sync)];

/// A connection to PostgreSQL, with its cache of prepared statements.
pub(super) struct PostgresConnection {
    pub client: Client,
    pub server: ReachedServer,
    statements: RefCell<HashMap<String, Statement>>,
    driver: tokio::task::AbortHandle,
    runtime: NestedRuntime,
}

impl PostgresConnection {
    /// Connects to the database. `on_notification` is called with the payload of each `NOTIFY` that arrives.
    pub fn open(database: &Database, on_notification: impl Fn(&str) + Send + 'static) -> Result<Self, StoreError> {
        let runtime = NestedRuntime::new()?;
        let connecting = async {
            let (client, mut connection, server) = database.connect().await?;
            let driven_server = server.clone();
            let driver = tokio::spawn(async move {
                while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await {
                    if let AsyncMessage::Notification(notification) = message {
                        on_notification(notification.payload());
                    }
                }
                driven_server.note_lost_connection();
            });
            let set_up = async {
                server.require_own_session(&client).await?;
                client.batch_execute(SETTINGS).await.map_err(|error| error_message(&error))
            };
            timeout(RESPONSE_TIMEOUT, set_up).await.map_err(|_| "it did not answer")??;
            Ok((client, server, driver.abort_handle()))
        };
        // No overall timeout is needed, because each step of connecting has its own.
        let connected = runtime
            .block_on_with_timeout(Duration::MAX, connecting)
            .unwrap_or_else(|| Err("it did not answer".to_owned()));
        let (client, server, driver) =
            connected.map_err(|why| StoreError::Database(format!("cannot connect to {database}: {why}")))?;
        Ok(Self { client, server, statements: RefCell::default(), driver, runtime })
    }

    /// Returns whether the connection can still be used, after processing any input that has arrived, such as a
    /// shutdown message.
    pub fn is_open(&self) -> bool {
        self.poll_briefly();
        !self.client.is_closed() && !self.server.is_abandoned()
    }

    /// Fails if the server has turned read-only. Without this check, a node that has nothing to write would not notice.
    pub fn require_primary(&self) -> Result<(), StoreError> {
        if self.query_one("SELECT current_setting('transaction_read_only')::boolean", &[])?.try_get(0)? {
            self.server.abandon();
        }
        if self.server.is_abandoned() {
            Err(StoreError::Database("it has turned read-only".to_owned()))
        } else {
            Ok(())
        }
    }

    pub fn run(&self, sql: &str) -> Result<(), StoreError> {
        self.wait(self.client.batch_execute(sql))
    }

    pub fn migrate(&self, sql: &str) -> Result<(), StoreError> {
        self.wait_for(MIGRATION_TIMEOUT, self.client.batch_execute(sql))
    }

    /// Queues `sql` to be sent ahead of the next request, and does not wait for a response. If `sql` fails, that next
    /// request fails too.
    pub fn queue(&self, sql: &str) {
        drop(self.client.batch_execute(sql).now_or_never());
    }

    /// Runs the connection's runtime briefly, so that queued statements are sent and pending input is processed.
    pub fn poll_briefly(&self) {
        self.runtime.block_on_with_timeout(RESPONSE_TIMEOUT, async { (yield_now().await, yield_now().await) });
    }

    /// Blocks for `time`, and receives notifications meanwhile.
    pub fn receive_notifications(&self, time: Duration) {
        self.runtime.block_on_with_timeout(time, std::future::pending::<()>());
    }

    pub fn query(&self, sql: &str, params: SqlParams<'_>) -> Result<Vec<Row>, StoreError> {
        self.wait(self.client.query(&self.prepared(sql)?, params))
    }

    pub fn query_one(&self, sql: &str, params: SqlParams<'_>) -> Result<Row, StoreError> {
        self.wait(self.client.query_one(&self.prepared(sql)?, params))
    }

    /// Returns the prepared statement for `sql`, which is cached after its first use.
    pub fn prepared(&self, sql: &str) -> Result<Statement, StoreError> {
        if let Some(statement) = self.statements.borrow().get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.wait(self.client.prepare(sql))?;
        self.statements.borrow_mut().insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    /// Blocks until `request` completes. If it times out, the connection is closed.
    pub fn wait<T: Send>(
        &self,
        request: impl Future<Output = Result<T, tokio_postgres::Error>> + Send,
    ) -> Result<T, StoreError> {
        self.wait_for(RESPONSE_TIMEOUT, request)
    }

    fn wait_for<T: Send>(
        &self,
        limit: Duration,
        request: impl Future<Output = Result<T, tokio_postgres::Error>> + Send,
    ) -> Result<T, StoreError> {
        let Some(answer) = self.runtime.block_on_with_timeout(limit, request) else {
            self.driver.abort();
            self.server.note_lost_connection();
            self.poll_briefly();
            return Err(StoreError::Database("it did not answer in time".to_owned()));
        };
        if answer.as_ref().is_err_and(|error| error.code() == Some(&SqlState::READ_ONLY_SQL_TRANSACTION)) {
            self.server.abandon();
        }
        Ok(answer?)
    }
}

/// Returns the message of a database error. The server's detail text is left out, because it may quote a row.
pub(super) fn error_message(error: &tokio_postgres::Error) -> String {
    let innermost = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source()).last();
    error
        .as_db_error()
        .map_or_else(|| innermost.map(ToString::to_string).unwrap_or_default(), |error| error.message().to_owned())
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Database(error_message(&error))
    }
}
