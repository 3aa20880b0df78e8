//! The only code that touches an upstream. It sends a call for a [`Permit`] or a [`ReadPass`], and for nothing else.

mod endpoint;
mod link;
mod scrub;
mod upstream;

use std::collections::BTreeMap;
use std::convert::identity;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::Value;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout_at};
use trainstop_core::checked::ReadPass;
use trainstop_core::checks::Upstream as Seen;
use trainstop_core::decide::PERMIT_SECONDS;
use trainstop_core::policy::{Invalid, Tool};
use trainstop_core::reads::Reading;
use trainstop_core::{Call, Outcome, Problem, ProblemKind};
use trainstop_mcp::client::Failure;
use trainstop_store::Permit;

pub(crate) use self::link::Freshness;
use self::upstream::Upstream;
use crate::pins::Offers;
use crate::secrets::Secrets;

/// The longest that a call waits for its upstream to start, or to list its tools.
const MAX_LOOK_SECONDS: u32 = 30;

/// Time for a call that is past its deadline to tell its server so.
const WIND_DOWN: Duration = Duration::from_millis(100);
/// How much of an upstream's error reaches the agent.
const MAX_QUOTED_CHARS: usize = 1000;

pub(crate) struct Executor {
    upstreams: BTreeMap<String, Arc<Upstream>>,
}

impl Executor {
    /// Starts connecting. An upstream that `previous` has, set up just the same, keeps its connection.
    pub fn new(secrets: &Secrets<'_>, previous: Option<&Self>) -> Result<Self, Invalid> {
        let targets = secrets
            .policy
            .upstreams()
            .iter()
            .map(|(name, config)| Ok((name, endpoint::resolve(name, config, secrets)?)));
        let upstreams = targets.collect::<Result<Vec<_>, Invalid>>()?.into_iter().map(|(name, target)| {
            let kept =
                previous.and_then(|previous| previous.upstreams.get(name)).filter(|upstream| upstream.is_for(&target));
            (name.clone(), kept.cloned().unwrap_or_else(|| Arc::new(Upstream::start(name.clone(), target))))
        });
        Ok(Self { upstreams: upstreams.collect() })
    }

    /// What the tool's upstream offers under its name.
    pub async fn look(&self, tool: &Tool, freshness: Freshness) -> Seen {
        let Some(upstream) = self.upstreams.get(&tool.upstream) else { return Seen::Unreachable };
        match upstream.tools(freshness, after_seconds(tool.timeout_seconds.min(MAX_LOOK_SECONDS))).await {
            Ok((_, tools)) => {
                tools.get(&tool.upstream_name).map_or(Seen::Lacks, |offered| Seen::Offers(offered.digest))
            }
            Err(_) => Seen::Unreachable,
        }
    }

    /// Asks every upstream for its tools, all at once.
    pub async fn survey(&self, patience: Duration) -> Offers {
        let deadline = Instant::now() + patience;
        let asked = self.upstreams.iter().map(async |(name, upstream)| {
            (name.clone(), upstream.tools(Freshness::Now, deadline).await.map(|(_, tools)| Arc::unwrap_or_clone(tools)))
        });
        join_all(asked).await.into_iter().collect()
    }

    /// Whether the tool's upstream listed it when it was last asked.
    pub fn was_offered(&self, tool: &Tool) -> bool {
        let link = self.upstreams.get(&tool.upstream).and_then(|upstream| upstream.link());
        link.is_some_and(|link| link.last_tools().contains_key(&tool.upstream_name))
    }

    /// What the connected upstreams last listed. It asks nothing.
    pub fn last_offers(&self) -> Offers {
        let offer = |upstream: &Upstream| Some(Ok(Arc::unwrap_or_clone(upstream.link()?.last_tools())));
        self.upstreams.iter().filter_map(|(name, upstream)| Some((name.clone(), offer(upstream)?))).collect()
    }

    /// A share of the upstream's calls in flight, so that one that hangs cannot use up the whole gate's.
    pub fn reserve(&self, tool: &Tool) -> Result<Option<OwnedSemaphorePermit>, Problem> {
        let busy = || {
            ProblemKind::TooManyRequests.because("The tool's server has too many calls in flight. Try again shortly.")
        };
        self.upstreams.get(&tool.upstream).map(|upstream| upstream.reserve().ok_or_else(busy)).transpose()
    }

    /// Uses up the permit.
    pub async fn dispatch(&self, permit: Permit) -> Outcome {
        let (call, tool) = (permit.call(), permit.tool());
        let sent =
            self.send(call, tool, || Some(after_seconds(tool.timeout_seconds)).filter(|_| !permit.has_lapsed())).await;
        sent.map_or_else(identity, |result| Outcome::of_result(result, tool, &call.run))
    }

    pub async fn read(&self, pass: &ReadPass) -> Outcome {
        let read = self.send_read(pass, after_seconds(pass.timeout_seconds())).await;
        read.map_or_else(identity, |result| Outcome::of_result(result, pass.tool(), &pass.call().run))
    }

    /// One of the gate's own reads. An answer that comes after its deadline does not count.
    pub async fn read_for_check(&self, pass: &ReadPass) -> Reading {
        let Ok(_share) = self.reserve(pass.tool()) else { return Reading::Failed };
        let deadline = after_seconds(pass.timeout_seconds());
        match timeout_at(deadline + WIND_DOWN, self.send_read(pass, deadline)).await {
            Ok(read) if Instant::now() < deadline => read.map_or(Reading::Failed, |result| pass.reading(result)),
            Ok(_) | Err(_) => Reading::Late,
        }
    }

    pub async fn close(&self) {
        join_all(self.upstreams.values().map(|upstream| upstream.close())).await;
    }

    async fn send_read(&self, pass: &ReadPass, deadline: Instant) -> Result<Value, Outcome> {
        let read = self.send(pass.call(), pass.tool(), || Some(deadline)).await;
        let has_hung_up = self.upstreams.get(&pass.tool().upstream).is_some_and(|upstream| upstream.link().is_none());
        // A server that was restarted turns away the old session's first request. Only a read is ever sent again.
        if has_hung_up && matches!(read, Err(Outcome::Refused(_))) {
            return self.send(pass.call(), pass.tool(), || Some(deadline)).await;
        }
        read
    }

    /// Gives the tool's result. `deadline` is asked just before sending, and gives `None` if it is too late to send.
    async fn send(&self, call: &Call, tool: &Tool, deadline: impl Fn() -> Option<Instant>) -> Result<Value, Outcome> {
        let (upstream, pin) =
            self.upstreams.get(&tool.upstream).zip(tool.pin.as_ref()).ok_or_else(Outcome::unreachable)?;
        // The connection may have been made anew since the checks saw it.
        let patience = after_seconds(tool.timeout_seconds.min(PERMIT_SECONDS));
        let (link, tools) = upstream.tools(Freshness::Known, patience).await.map_err(|_| Outcome::unreachable())?;
        if tools.get(&tool.upstream_name).is_none_or(|offered| offered.digest != pin.digest) {
            return Err(Outcome::NotSent("The tool's definition changed just before the call.".to_owned()));
        }
        let deadline =
            deadline().ok_or_else(|| Outcome::NotSent("The gate was too slow to send it in time.".to_owned()))?;
        let scrubber = upstream.scrubber();
        match link.client.call_tool(&pin.definition, call.arguments.as_raw(), deadline).await {
            Ok(result) => Ok(scrubber.value(result)),
            Err(Failure::NotSent(_)) => Err(Outcome::unreachable()),
            Err(Failure::Refused(why)) => Err(Outcome::Refused(sentence(&scrubber.text(why)))),
            Err(Failure::Doubtful(why)) => Err(Outcome::Doubtful(sentence(&scrubber.text(why)))),
        }
    }
}

fn after_seconds(seconds: u32) -> Instant {
    Instant::now() + Duration::from_secs(seconds.into())
}

fn sentence(clause: &str) -> String {
    let mut chars = clause.chars();
    chars.next().into_iter().flat_map(char::to_uppercase).chain(chars.take(MAX_QUOTED_CHARS)).chain(['.']).collect()
}
