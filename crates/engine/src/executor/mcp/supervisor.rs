//! Keeps one instance of an MCP server connected. A background task reconnects when the connection is lost, and
//! replaces a child process that exits or hangs.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::{Notify, OnceCell, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use trainstop_mcp::shares::ShareOwner;

use super::connection::{Freshness, InstanceSettings, ToolDefinitions, UpstreamConnection};
use crate::executor::scrub::Scrubber;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(120);
const MIN_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
const MAX_LIST_TRIES: u32 = 3;

/// One child process or session of an MCP server. Dropping the value stops the task that keeps it connected.
pub(super) struct ServerInstance {
    supervisor: Arc<InstanceSupervisor>,
    supervisor_task: TaskTracker,
    /// This is set once the instance is ready for its first call.
    is_prepared: OnceCell<()>,
    _stop_on_drop: DropGuard,
}

/// The state that an instance shares with the task that keeps it connected.
struct InstanceSupervisor {
    name: String,
    settings: Arc<InstanceSettings>,
    /// The result of the latest attempt to connect. It is an error with an empty message until the first attempt has
    /// ended.
    attempt: watch::Sender<Result<Arc<UpstreamConnection>, String>>,
    /// Signals that a caller is waiting, so that the next attempt to connect skips its backoff delay.
    demand: Notify,
    stop: CancellationToken,
}

impl ServerInstance {
    pub fn start(name: String, target: InstanceSettings) -> Self {
        let attempt = watch::Sender::new(Err(String::new()));
        let shared = Arc::new(InstanceSupervisor {
            name,
            settings: target.into(),
            attempt,
            demand: Notify::new(),
            stop: CancellationToken::new(),
        });
        let supervisor = TaskTracker::new();
        supervisor.spawn(shared.clone().supervise());
        supervisor.close();
        let (_stop_on_drop, is_prepared) = (shared.stop.clone().drop_guard(), OnceCell::new());
        Self { _stop_on_drop, is_prepared, supervisor: shared, supervisor_task: supervisor }
    }

    /// Returns the connection, if it is currently open.
    pub fn connection(&self) -> Option<Arc<UpstreamConnection>> {
        self.supervisor.attempt.borrow().as_ref().ok().filter(|link| !link.client.signals().is_closed()).cloned()
    }

    /// Waits while the instance starts for the first time, or while a child process that seems to hang is checked and
    /// replaced. This wait does not count towards a call's timeout.
    pub async fn wait_for_start(&self, deadline: Instant) {
        let mut attempts = self.supervisor.attempt.subscribe();
        let is_first_attempt = attempts.borrow_and_update().as_ref().is_err_and(String::is_empty);
        let starting = async {
            if let Some(link) = self.connection() {
                link.client.wait_for_hang_check().await;
                if !link.client.signals().is_closed() {
                    return;
                }
                self.supervisor.demand.notify_one();
            } else if !is_first_attempt || self.supervisor.settings.owner == ShareOwner::default() {
                // Only a first start is waited for, and the gate's own instance already had time to start when the
                // policy was loaded.
                return;
            }
            drop(attempts.changed().await);
        };
        drop(timeout_at(deadline, starting).await);
    }

    /// Returns the connection and the tools that the server offers, and connects first if necessary. The error message
    /// is meant for the operator.
    pub async fn tools(
        &self,
        freshness: Freshness,
        deadline: Instant,
    ) -> Result<(Arc<UpstreamConnection>, ToolDefinitions), String> {
        let mut attempts = self.supervisor.attempt.subscribe();
        let mut tries = 0;
        // A failure here wastes an approval, so the listing is retried a few times.
        while let Some(link) = self.connection() {
            timeout_at(deadline, link.client.wait_for_hang_check()).await.map_err(|_| "it has stopped answering")?;
            if link.client.signals().is_closed() {
                continue;
            }
            tries += 1;
            match link.tools(freshness, deadline).await {
                Ok(tools) => return Ok((link, tools)),
                Err(failure) if tries == MAX_LIST_TRIES || Instant::now() >= deadline => {
                    let why = self.scrubber().text(failure.to_string());
                    tracing::warn!("upstream {} does not list its tools: {why:.2000?}", self.supervisor.name);
                    return Err(why);
                }
                Err(_) => sleep(MIN_BACKOFF).await,
            }
        }
        self.supervisor.demand.notify_one();
        timeout_at(deadline, attempts.changed())
            .await
            .map_err(|_| "it has not answered yet")?
            .map_err(|_| "it has stopped")?;
        attempts.borrow().clone().map(|link| (link.clone(), link.last_tools()))
    }

    /// Prepares the instance for its first call. If the server asked for roots as it started, when there was no client
    /// to ask, it is started again with the roots that `ask_for_roots` gets. It has had no call yet, so it loses nothing.
    pub async fn supply_roots(&self, ask_for_roots: impl Future<Output = Option<Value>>, deadline: Instant) {
        let prepare = async || {
            let link = self.connection().filter(|link| link.client.signals().has_missed_roots())?;
            self.supervisor.settings.roots.set(timeout_at(deadline, ask_for_roots).await.ok()??).ok()?;
            link.client.close().await;
            Some(())
        };
        if !self.is_prepared.initialized() {
            Box::pin(self.is_prepared.get_or_init(async || _ = prepare().await)).await;
        }
    }

    pub fn is_for_one_user(&self) -> bool {
        self.supervisor.settings.credential.as_ref().is_some_and(|credential| credential.is_for_one_user())
    }

    pub fn scrubber(&self) -> Scrubber {
        self.supervisor.settings.scrubber()
    }

    pub async fn close(&self) {
        self.supervisor.stop.cancel();
        self.supervisor_task.wait().await;
    }
}

impl InstanceSupervisor {
    async fn supervise(self: Arc<Self>) {
        self.stop.run_until_cancelled(self.keep_connected()).await;
        if let Ok(link) = self.attempt.send_replace(Err("it has stopped".to_owned())) {
            link.client.close().await;
        }
    }

    /// Connects, waits until the connection is lost, and reconnects with exponential backoff. This never returns.
    async fn keep_connected(&self) {
        let (name, mut pause) = (&self.name, MIN_BACKOFF);
        loop {
            let began = Instant::now();
            let attempt = UpstreamConnection::connect(&self.settings, began + CONNECT_TIMEOUT).await;
            let attempt = attempt.map(Arc::new).map_err(|failure| self.settings.scrubber().text(failure.to_string()));
            let before = self.attempt.send_replace(attempt.clone());
            match attempt {
                Ok(link) => {
                    drop(before);
                    tracing::info!("upstream {name} is connected");
                    let since = Instant::now();
                    tokio::select! {
                        () = link.client.listen() => {}
                        () = link.client.wait_for_hang() => tracing::warn!("upstream {name} hangs, and is being replaced"),
                    }
                    let why = link.client.exit().await.map_or("the connection broke".to_owned(), |exit| exit.status);
                    tracing::warn!("upstream {name} was lost: {why}");
                    pause = if since.elapsed() > MAX_BACKOFF { MIN_BACKOFF } else { pause };
                }
                Err(why) if before.as_ref().err() != Some(&why) => {
                    tracing::warn!("upstream {name} is down: {why:.2000?}")
                }
                Err(_) => {}
            }
            // Waiting callers cannot skip this minimum delay, so a child that fails to start is not restarted in a
            // tight loop.
            sleep_until(began + MIN_BACKOFF).await;
            tokio::select! {
                () = sleep(pause) => pause = (pause * 2).min(MAX_BACKOFF),
                () = self.demand.notified() => {}
            }
        }
    }
}
