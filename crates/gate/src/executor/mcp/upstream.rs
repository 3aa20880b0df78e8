//! Keeps one upstream connected: a task reconnects it, or restarts its child, for as long as the policy has it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::link::{Freshness, Link, Target, Tools};
use crate::executor::scrub::Scrubber;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(120);
const MIN_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(30);
const MAX_LIST_TRIES: u32 = 3;

pub(super) struct Upstream {
    shared: Arc<Shared>,

    supervisor: TaskTracker,
    _stop_on_drop: DropGuard,
}

struct Shared {
    name: String,
    target: Arc<Target>,
    /// How the last attempt to connect ended.
    attempt: watch::Sender<Result<Arc<Link>, String>>,
    /// A caller is waiting, so the next attempt should not.
    demand: Notify,
    stop: CancellationToken,
}

impl Upstream {
    pub fn start(name: String, target: Target) -> Self {
        let attempt = watch::Sender::new(Err(String::new()));
        let shared = Arc::new(Shared {
            name,
            target: target.into(),
            attempt,
            demand: Notify::new(),
            stop: CancellationToken::new(),
        });
        let supervisor = TaskTracker::new();
        supervisor.spawn(shared.clone().supervise());
        supervisor.close();
        Self { _stop_on_drop: shared.stop.clone().drop_guard(), shared, supervisor }
    }

    /// The connection, if it is up now.
    pub fn link(&self) -> Option<Arc<Link>> {
        self.shared.attempt.borrow().as_ref().ok().filter(|link| !link.client.signals().is_closed()).cloned()
    }

    /// The connection and the tools on offer there, connecting first if need be. The error is for the operator.
    pub async fn tools(&self, freshness: Freshness, deadline: Instant) -> Result<(Arc<Link>, Tools), String> {
        let mut attempts = self.shared.attempt.subscribe();
        let mut tries = 0;
        // An approval is lost if this fails, so one hiccup is not enough.
        while let Some(link) = self.link() {
            tries += 1;
            match link.tools(freshness, deadline).await {
                Ok(tools) => return Ok((link, tools)),
                Err(failure) if tries == MAX_LIST_TRIES || Instant::now() >= deadline => {
                    let why = self.scrubber().text(failure.to_string());
                    tracing::warn!("upstream {} does not list its tools: {why:.2000?}", self.shared.name);
                    return Err(why);
                }
                Err(_) => sleep(MIN_PAUSE).await,
            }
        }
        self.shared.demand.notify_one();
        timeout_at(deadline, attempts.changed())
            .await
            .map_err(|_| "it has not answered yet")?
            .map_err(|_| "it has stopped")?;
        attempts.borrow().clone().map(|link| (link.clone(), link.last_tools()))
    }

    pub fn scrubber(&self) -> Scrubber {
        self.shared.target.scrubber()
    }

    pub async fn close(&self) {
        self.shared.stop.cancel();
        self.supervisor.wait().await;
    }
}

impl Shared {
    async fn supervise(self: Arc<Self>) {
        self.stop.run_until_cancelled(self.keep_connected()).await;
        if let Ok(link) = self.attempt.send_replace(Err("it has stopped".to_owned())) {
            link.client.close().await;
        }
    }

    async fn keep_connected(&self) {
        let (name, mut pause) = (&self.name, MIN_PAUSE);
        loop {
            let began = Instant::now();
            let attempt = Link::connect(&self.target, began + CONNECT_TIMEOUT).await;
            let attempt = attempt.map(Arc::new).map_err(|failure| self.target.scrubber().text(failure.to_string()));
            let before = self.attempt.send_replace(attempt.clone());
            match attempt {
                Ok(link) => {
                    drop(before);
                    tracing::info!("upstream {name} is connected");
                    let since = Instant::now();
                    link.client.listen().await;
                    let why = link.client.exit().await.map_or("the connection broke".to_owned(), |exit| exit.status);
                    tracing::warn!("upstream {name} was lost: {why}");
                    pause = if since.elapsed() > MAX_PAUSE { MIN_PAUSE } else { pause };
                }
                Err(why) if before.as_ref().err() != Some(&why) => {
                    tracing::warn!("upstream {name} is down: {why:.2000?}")
                }
                Err(_) => {}
            }
            // However many callers wait, a child that cannot start is not started in a tight loop.
            sleep_until(began + MIN_PAUSE).await;
            tokio::select! {
                () = sleep(pause) => pause = (pause * 2).min(MAX_PAUSE),
                () = self.demand.notified() => {}
            }
        }
    }
}
