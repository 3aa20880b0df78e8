//! The only code that touches an upstream. It sends a call for a [`Permit`] or a [`ReadPass`], and for nothing else.

mod endpoint;
mod link;
mod scrub;
mod upstream;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;
use trainstop_core::checked::ReadPass;
use trainstop_core::checks::Upstream as Seen;
use trainstop_core::decide::PERMIT_SECONDS;
use trainstop_core::policy::{Invalid, Tool};
use trainstop_core::{Call, Json, Outcome, Problem, ProblemKind};
use trainstop_mcp::client::Failure;
use trainstop_store::Permit;

pub(crate) use self::link::Freshness;
use self::upstream::Upstream;
use crate::pins::Offers;
use crate::secrets::Secrets;

/// The longest that a call waits for its upstream to start, or to list its tools.
const MAX_LOOK_SECONDS: u32 = 30;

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
        self.send(permit.call(), permit.tool(), || permit.has_lapsed()).await
    }

    pub async fn read(&self, pass: &ReadPass) -> Outcome {
        let outcome = self.send(pass.call(), pass.tool(), || false).await;
        let has_hung_up = self.upstreams.get(&pass.tool().upstream).is_some_and(|upstream| upstream.link().is_none());
        // A server that was restarted turns away the old session's first request. Only a read is ever sent again.
        if has_hung_up && matches!(outcome, Outcome::Refused(_)) {
            return self.send(pass.call(), pass.tool(), || false).await;
        }
        outcome
    }

    pub async fn close(&self) {
        join_all(self.upstreams.values().map(|upstream| upstream.close())).await;
    }

    async fn send(&self, call: &Call, tool: &Tool, has_lapsed: impl Fn() -> bool) -> Outcome {
        let (Some(upstream), Some(pin)) = (self.upstreams.get(&tool.upstream), &tool.pin) else {
            return Outcome::unreachable();
        };
        // The connection may have been made anew since the checks saw it.
        let patience = after_seconds(tool.timeout_seconds.min(PERMIT_SECONDS));
        let Ok((link, tools)) = upstream.tools(Freshness::Known, patience).await else { return Outcome::unreachable() };
        if tools.get(&tool.upstream_name).is_none_or(|offered| offered.digest != pin.digest) {
            return Outcome::NotSent("The tool's definition changed just before the call.".to_owned());
        }
        if has_lapsed() {
            return Outcome::NotSent("The gate was too slow to send it in time.".to_owned());
        }
        let answer =
            link.client.call_tool(&pin.definition, call.arguments.as_raw(), after_seconds(tool.timeout_seconds));
        let scrubber = upstream.scrubber();
        match answer.await.map(|result| scrubber.value(result)) {
            Ok(result) if result.get("isError").is_some_and(|flag| !flag.is_null() && *flag != false) => {
                Outcome::Erred(Json::of(&result))
            }
            Ok(result) => Outcome::Succeeded(Json::of(&result)),
            Err(Failure::NotSent(_)) => Outcome::unreachable(),
            Err(Failure::Refused(why)) => Outcome::Refused(sentence(&scrubber.text(why))),
            Err(Failure::Doubtful(why)) => Outcome::Doubtful(sentence(&scrubber.text(why))),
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
