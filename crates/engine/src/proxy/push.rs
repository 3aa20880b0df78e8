//! Handles a git push from a sandbox. All the slow work, which is fetching the mirror and examining the pack, is done
//! before the push is proposed. So a permit is followed at once by the sending.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};
use trainstop_core::calls::proxy::{ProxiedRequest, PushFailure, PushTarget, RefsRead};
use trainstop_core::model::traffic::{PushArguments, PushedCommit, RefUpdate, UpdateKind};
use trainstop_core::values::secrets::SecretScanner;
use trainstop_core::{Answer, Problem, Proposal};
use trainstop_git::{
    DescribedCommit, DescribedUpdate, GitError, Mirror, ObjectFormat, ObjectId, PushRequest, Quarantine,
    ReceivePackRequest, RefChange, RefStatus,
};

use super::spool::Spool;
use super::{ProxyAnswer, SandboxTraffic};
use crate::actions::Checker;
use crate::executor::Requester;
use crate::executor::may_be_halted;
use crate::executor::proxy::{ExaminedPush, ProxyExchange, push_response};
use crate::state::{ActivePolicy, new_seed, run_blocking};
use crate::view::message_with_link;

/// The longest that checking, describing and scanning one push may take together, and the longest wait for a turn.
const EXAMINE_TIMEOUT: Duration = Duration::from_secs(300);

/// The limit on the pushes that are examined at once. It bounds the memory that their git processes take together.
static EXAMINATIONS: Semaphore = Semaphore::const_new(2);

impl SandboxTraffic<'_> {
    pub(super) async fn push(
        &self,
        active: &ActivePolicy,
        target: &PushTarget<'_>,
        head: &ProxiedRequest,
        spool: Spool,
    ) -> Result<ProxyAnswer, Problem> {
        let run = self.caller.as_agent()?;
        let (body, _disk_slot) = spool.into_file()?;
        let (encoding, max_bytes) =
            (head.headers.get("content-encoding").cloned(), active.policy.limits().upload_bytes);
        let (request, pack) = match run_blocking(move || parse(body, encoding, max_bytes)).await? {
            Ok((ReceivePackRequest::Push(request), pack)) => (request, pack),
            Ok((ReceivePackRequest::Probe, _)) => return self.send(&target.propose_probe()?, Arc::default()).await,
            Err(error) => return self.refuse_push(&target.refuse(failure_of(error))?, None).await,
        };
        if let Some(refusal) = target.refuse_run(&active.policy, run)? {
            return self.refuse_push(&refusal, Some(&request)).await;
        }
        if let Some(refusal) = Box::pin(self.refuse_mirror_fetch(active, target)).await? {
            return Ok(refuse_every_ref(refusal, Some(&request), &self.gate.base_url()));
        }
        let examined = match Box::pin(active.executor.mirror_for_push(target, run)).await {
            Ok(mirror) => examine(mirror, &request, pack, &target.repository).await.map_err(failure_of),
            Err(failure) => Err(failure),
        };
        let push = match examined {
            Ok(push) => push,
            Err(failure) => return self.refuse_push(&target.refuse(failure)?, Some(&request)).await,
        };

        let proposal = target.propose(&push.arguments)?;
        let exchange = Arc::new(ProxyExchange::for_push(push));
        let gate = self.gate.for_requester(Requester::Proxy(exchange.clone()));
        let answer = self.propose_and_wait(&gate, &proposal).await?;
        // Git is told `ok` only on the server's word to this very request. The stored outcome of an earlier push does not
        // show where the refs are now.
        Ok(match exchange.take_response() {
            Some(response) => ProxyAnswer { answer, response: Some(response), server_status: None },
            None => refuse_every_ref(answer, Some(&request), &self.gate.base_url()),
        })
    }

    /// Checks the gate's own fetch of the repository as a read of the run's. Returns the read's answer if the fetch may
    /// not be made.
    async fn refuse_mirror_fetch(
        &self,
        active: &ActivePolicy,
        target: &PushTarget<'_>,
    ) -> Result<Option<Answer>, Problem> {
        let run = self.caller.as_agent()?;
        let read = target.propose_mirror_read(&active.policy, run)?;
        if let Some(gits_own) = active.refs_reads.take(&run.id, &target.url()) {
            let (_, checked) = Checker::new(self.gate.state()).check_proposal(run, &read, new_seed()).await?;
            if gits_own.covers(&checked) && !may_be_halted(&self.gate.state().store, checked.call()) {
                return Ok(None);
            }
        }
        let answer = self.send(&read, Arc::default()).await?.answer;
        Ok(RefsRead::of(&answer.action).is_none().then_some(answer))
    }

    async fn refuse_push(&self, refusal: &Proposal, request: Option<&PushRequest>) -> Result<ProxyAnswer, Problem> {
        Ok(refuse_every_ref(self.propose(self.gate, refusal).await?, request, &self.gate.base_url()))
    }
}

/// Returns the request, and its body at the start of the pack.
fn parse(body: File, encoding: Option<String>, max_bytes: u64) -> Result<(ReceivePackRequest, File), GitError> {
    let mut body = match encoding.map(|name| name.to_ascii_lowercase()).as_deref() {
        None | Some("identity") => body,
        Some("gzip" | "x-gzip") => trainstop_git::gunzip(body, max_bytes)?,
        Some(_) => return Err(GitError::Unacceptable("it is compressed with something other than gzip".to_owned())),
    };
    Ok((ReceivePackRequest::read(&mut body)?, body))
}

async fn examine(
    mirror: Mirror,
    request: &PushRequest,
    pack: File,
    repository: &str,
) -> Result<ExaminedPush, GitError> {
    let _turn = timeout(EXAMINE_TIMEOUT, EXAMINATIONS.acquire()).await.map_err(|_| GitError::Busy)?;
    let deadline = Instant::now() + EXAMINE_TIMEOUT;
    let quarantine = Quarantine::receive(mirror, request.clone(), pack, deadline).await?;
    let description = quarantine.describe(deadline).await?;
    let mut scanner = SecretScanner::default();
    quarantine.scan(|piece| scanner.push(piece), deadline).await?;
    let arguments = PushArguments {
        repository: repository.to_owned(),
        options: request.options.clone(),
        atomic: request.is_atomic,
        updates: description.updates.into_iter().map(|update| ref_update(update, request.format)).collect(),
        commits: description.commits.into_iter().map(pushed_commit).collect(),
        commit_count: description.commit_count,
        files: description.files,
        file_count: description.file_count,
        secret: scanner.finish().map(str::to_owned),
    };
    Ok(ExaminedPush { arguments, quarantine })
}

fn ref_update(DescribedUpdate { command, change, lost_commits }: DescribedUpdate, format: ObjectFormat) -> RefUpdate {
    let (kind, lost_commits) = match change {
        RefChange::Create => (UpdateKind::Create, None),
        RefChange::FastForward => (UpdateKind::FastForward, None),
        RefChange::Force => (UpdateKind::Force, lost_commits),
        RefChange::Delete => (UpdateKind::Delete, lost_commits),
    };
    let written = |id: Option<ObjectId>| id.map_or_else(|| format.zero_id().to_owned(), |id| id.to_string());
    RefUpdate {
        name: command.name.to_string(),
        old: written(command.old),
        new: written(command.new),
        kind,
        lost_commits,
    }
}

fn pushed_commit(DescribedCommit { id, author, subject, is_on_server }: DescribedCommit) -> PushedCommit {
    PushedCommit { id: id.to_string(), author, subject, on_server: is_on_server }
}

fn failure_of(error: GitError) -> PushFailure {
    match error {
        GitError::Unacceptable(clause) => PushFailure::Malformed(clause),
        GitError::TimedOut | GitError::TooMuchOutput => {
            PushFailure::Malformed("it is too large for the gate to examine; push it in parts".to_owned())
        }
        other => PushFailure::NoMirror(other.to_string()),
    }
}

/// Answers with the action's message in a form that git prints. Git would not print the body of an HTTP error.
fn refuse_every_ref(answer: Answer, request: Option<&PushRequest>, base_url: &str) -> ProxyAnswer {
    let message = message_with_link(&answer, base_url);
    let report = match request {
        Some(request) => request.report(|_| RefStatus::Refused(message.clone()), &[]),
        None => Some(trainstop_git::fatal_report(&message)),
    };
    ProxyAnswer { answer, response: report.map(push_response), server_status: None }
}
