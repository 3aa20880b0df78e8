//! Times one pass of a call through the gate, and holds the span for that pass. A call that waits for a person makes two
//! passes, so the wait is in neither.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use opentelemetry::Context;
use trainstop_core::{Action, ActionId, Answer, Call, Policy, Problem, ProblemKind, Reason, Reply, Status};

use super::{NodeMetrics, spans};

tokio::task_local!(static CURRENT: Option<Arc<CallMeter>>);

/// The reason why a call is passing through the gate.
#[derive(Clone, Copy)]
pub(crate) enum CallPhase {
    Propose,
    /// The call has been approved, and is checked again and sent.
    Resume,
    Rollback,
}

/// The measurement of one pass. It ends when the last task that works on the call ends, even if the caller has gone.
pub(crate) struct CallMeter {
    pub(super) metrics: Arc<NodeMetrics>,
    phase: CallPhase,
    began_at: Instant,
    progress: Mutex<CallProgress>,
}

#[derive(Default)]
struct CallProgress {
    /// The span, once the call is known.
    span: Option<Context>,
    /// The number of waits for upstreams that are under way. A call's verifiers read at the same time.
    waits: usize,
    waiting_since: Option<Instant>,
    waited: Duration,
    action: Option<(ActionId, Status, Reason)>,
    problem: Option<ProblemKind>,
}

/// Keeps the time out of the gate's own, for as long as this value exists.
pub(crate) struct UpstreamWait {
    pub(super) meter: Arc<CallMeter>,
}

impl CallPhase {
    pub(super) const ALL: [Self; 3] = [Self::Propose, Self::Resume, Self::Rollback];

    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Propose => "propose",
            Self::Resume => "resume",
            Self::Rollback => "rollback",
        }
    }
}

impl CallMeter {
    /// Measures `work`. Work that is a part of another pass, as when a repeat resumes an action, counts towards that one.
    pub fn measure<T, F: Future<Output = Result<T, Problem>>>(
        metrics: &Arc<NodeMetrics>,
        phase: CallPhase,
        work: F,
    ) -> impl Future<Output = Result<T, Problem>> + use<T, F> {
        let begin = || Self { metrics: metrics.clone(), phase, began_at: Instant::now(), progress: Mutex::default() };
        // The work is boxed because it is large, and each future around it would hold another copy.
        let (meter, work) = (Self::current().unwrap_or_else(|| Arc::new(begin())), Box::pin(work));
        async move {
            let result = CURRENT.scope(Some(meter.clone()), work).await;
            meter.lock().problem = result.as_ref().err().map(|problem| problem.kind);
            result
        }
    }

    /// Makes `work` a part of the current pass, even if it runs as a task of its own.
    pub fn inherit<F: Future>(work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(Self::current(), work)
    }

    /// Says which call the current pass is about, which begins its span.
    pub fn note_call(policy: &Policy, call: &Call) {
        let Some(meter) = Self::current() else { return };
        let began_at = SystemTime::now() - meter.began_at.elapsed();
        meter.lock().span.get_or_insert_with(|| spans::begin_tool_span(policy, call, meter.phase.as_str(), began_at));
    }

    /// Says what has become of the current pass's action so far.
    pub fn note_action(action: &Action) {
        if let Some(meter) = Self::current() {
            meter.lock().action = Some((action.id(), action.status, action.reason));
        }
    }

    /// Does the same as [`Self::note_action`], if the reply holds an action.
    pub fn note_reply(reply: &Result<Reply, Problem>) {
        if let Ok(Reply::Action(Answer { action, .. })) = reply {
            Self::note_action(action);
        }
    }

    /// Stops counting the current pass's time as the gate's own, until the returned value is dropped.
    pub fn wait_for_upstream() -> Option<UpstreamWait> {
        let meter = Self::current()?;
        let mut progress = meter.lock();
        progress.waits += 1;
        progress.waiting_since.get_or_insert_with(Instant::now);
        drop(progress);
        Some(UpstreamWait { meter })
    }

    pub(super) fn span(&self) -> Option<Context> {
        self.lock().span.clone()
    }

    fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(Clone::clone).ok().flatten()
    }

    fn lock(&self) -> MutexGuard<'_, CallProgress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for CallMeter {
    fn drop(&mut self) {
        let progress = self.lock();
        let own_time = self.began_at.elapsed().saturating_sub(progress.waited);
        self.metrics.gate_seconds.with_label_values(&[self.phase.as_str()]).observe(own_time.as_secs_f64());
        if let Some(span) = &progress.span {
            spans::end_tool_span(span, progress.action, progress.problem);
        }
    }
}

impl Drop for UpstreamWait {
    fn drop(&mut self) {
        let mut progress = self.meter.lock();
        progress.waits -= 1;
        if progress.waits == 0
            && let Some(since) = progress.waiting_since.take()
        {
            progress.waited += since.elapsed();
        }
    }
}
