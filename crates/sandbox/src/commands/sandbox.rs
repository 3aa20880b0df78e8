//! Starts a command sandbox, and offers what the gate does with one.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::SystemTime;

use secrecy::SecretString;
use tempfile::TempDir;
use tokio::net::UnixListener;
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinSet, spawn_blocking};
use url::Url;

use super::inspection::InspectionSchedule;
use super::launch::BubblewrapProcess;
use super::link::FirstProcessLink;
use super::messages::{FirstProcessSetup, OrderId, SandboxOrder};
use super::notes::{NoteWriter, PendingNotes};
use super::outside::{self, OutsideRequest};
use super::ports::{self, PublishedPorts};
use super::running::{CommandContext, ConfinedCommand, RunningCommand};
use super::shims;
use crate::authority::CertificateAuthority;
use crate::bubblewrap::{SandboxParts, usable_listeners};
use crate::control::listen;
use crate::error::SandboxError;
use crate::paths::OUTSIDE_SOCKET;
use crate::plan::DEFAULT_PORT;
use crate::project::ProjectLayout;
use crate::proxy::{GateLink, Inspector, Proxy};

/// Describes the sandbox of one conversation.
pub struct CommandSandboxSpec<'a> {
    pub layout: Arc<ProjectLayout>,
    pub gate_url: &'a Url,
    /// The token with which the proxy gives the commands' requests to the gate. Nothing inside can read it.
    pub run_token: &'a SecretString,
    /// The ports of the machine's loopback that commands may reach.
    pub ports: &'a [u16],
    /// The programs that always ask to run outside.
    pub outside_programs: &'a [String],
    /// Further ports of the machine's loopback that a server in the sandbox must never take.
    pub reserved_ports: &'a [u16],
}

/// A sandbox that runs any number of commands. Dropping it ends every process inside.
pub struct CommandSandbox {
    context: Arc<CommandContext>,
    /// The number of [`PauseGuard`]s that exist.
    pauses: watch::Sender<usize>,
    process: BubblewrapProcess,
    tasks: JoinSet<()>,
    _own_files: TempDir,
}

/// Keeps every process in a sandbox stopped, and keeps commands from starting, until it is dropped.
#[must_use = "the sandbox goes on as soon as the guard is dropped"]
pub struct PauseGuard {
    link: Arc<FirstProcessLink>,
    pauses: watch::Sender<usize>,
    /// This is `None` if the sandbox had ended, so that there was nothing to stop.
    order: Option<OrderId>,
}

impl CommandSandbox {
    /// Starts the sandbox. The channel delivers each use of `trainstop outside` in it.
    pub async fn start(spec: CommandSandboxSpec<'_>) -> Result<(Self, mpsc::Receiver<OutsideRequest>), SandboxError> {
        let (gate_url, run_token) = (spec.gate_url.clone(), spec.run_token.clone());
        let (layout, programs) = (spec.layout.clone(), spec.outside_programs.to_vec());
        let assemble = move || {
            let gate = GateLink::new(&gate_url, &run_token)?;
            let inspector = Inspector { gate, authority: CertificateAuthority::new(SystemTime::now())? };
            let parts = SandboxParts::new(layout.plan(), Some(&inspector), None)?;
            shims::write(parts.own_files.path(), &programs)?;
            Ok::<_, SandboxError>((parts, inspector))
        };
        let (parts, inspector) = spawn_blocking(assemble).await.map_err(std::io::Error::other)??;
        let SandboxParts { bubblewrap, options, setup, entrances, own_files, .. } = parts;
        let outside_listener = UnixListener::bind(own_files.path().join(OUTSIDE_SOCKET))?;

        let (plan, pending) = (spec.layout.plan(), Arc::new(PendingNotes::default()));
        let project = Arc::new(InspectionSchedule::new(spec.layout.clone(), pending.clone()));
        let watched = project.clone();
        let (process, socket) =
            BubblewrapProcess::start(&bubblewrap, options, move || watched.inspect_after_exit()).await?;
        let addresses = setup.addresses.clone();
        let setup = FirstProcessSetup { request: setup, own_folders: spec.layout.own_folders() };
        let (link, queued) = FirstProcessLink::new(socket, &setup)?;
        let link = Arc::new(link);

        let gate_ports = [DEFAULT_PORT, plan.port(), spec.gate_url.port_or_known_default().unwrap_or(DEFAULT_PORT)];
        let reserved = [&gate_ports, spec.ports, spec.reserved_ports].concat();
        let reserved = reserved.into_iter().chain(addresses.iter().map(SocketAddr::port)).collect();
        let mut published = PublishedPorts::new(link.clone(), reserved, pending.clone());
        let served = link.clone();
        // This task is not aborted with the others. It ends with the sandbox, and tells the running commands so.
        tokio::spawn(async move { served.serve(queued, |listening| published.update(listening)).await });

        let notes = NoteWriter::new(pending, inspector.gate.refusals(), plan.home.clone());
        let context = CommandContext { link: link.clone(), project, notes, project_folder: plan.folder.clone() };
        let (pauses, tasks) = (watch::Sender::new(0), JoinSet::new());
        let mut sandbox = Self { context: Arc::new(context), pauses, process, tasks, _own_files: own_files };

        let mut listeners = Vec::new();
        for address in addresses {
            listeners.push(listen(link.socket_for(address).await.map_err(|cause| sandbox.failure(&cause))?, address));
        }
        let listeners = usable_listeners(listeners, entrances).map_err(SandboxError)?;
        sandbox.tasks.spawn(Proxy::new(plan, Some(inspector))?.closed_to(&gate_ports).serve(listeners));
        let reachable = Vec::from_iter(spec.ports.iter().copied().filter(|port| !gate_ports.contains(port)));
        sandbox.tasks.spawn(ports::offer_machine_ports(&link, &reachable).await?);
        let (context, pauses) = (sandbox.context.clone(), sandbox.pauses.subscribe());
        sandbox.tasks.spawn(async move { context.project.inspect_while_busy(&context.link, pauses).await });
        let (requests, received) = mpsc::channel(outside::MAX_ASKERS);
        sandbox.tasks.spawn(outside::serve(outside_listener, requests));
        Ok((sandbox, received))
    }

    pub fn is_alive(&self) -> bool {
        self.context.link.ending().is_none()
    }

    /// Returns whether a command is running, or has left a process behind.
    pub fn has_processes(&self) -> bool {
        self.context.project.command_count() > 0 || self.context.link.has_processes()
    }

    /// Starts a command, after waiting for any pause to end. If this fails or is cancelled, nothing ran.
    pub async fn run(&self, command: ConfinedCommand) -> Result<RunningCommand, SandboxError> {
        self.pauses.subscribe().wait_for(|count| *count == 0).await.map(drop).map_err(std::io::Error::other)?;
        RunningCommand::start(self.context.clone(), command).await
    }

    /// Counts what changes in the project from now on as the agent's work, as it does during a command. Call this before
    /// an edit that no person has seen, and [`Self::inspect`] once the edit has ended and the result has been dropped.
    pub async fn begin_edit(&self) -> Result<impl Send + 'static, SandboxError> {
        self.context.project.before_edit().await
    }

    /// Sets aside what the agent has written that would run outside. The next command's notes say so.
    pub async fn inspect(&self) {
        self.context.project.inspect(&self.context.link).await;
    }

    /// Stops every process in the sandbox. Fails if one cannot be stopped, such as one that is being debugged.
    pub async fn pause(&self) -> Result<PauseGuard, SandboxError> {
        let link = &self.context.link;
        self.pauses.send_modify(|count| *count += 1);
        let mut guard = PauseGuard { link: link.clone(), pauses: self.pauses.clone(), order: None };
        let outcome = match link.send(&SandboxOrder::Pause, Vec::new()) {
            Ok((order, reply)) => {
                guard.order = Some(order);
                link.wait_for(reply).await.map(drop)
            }
            Err(cause) => Err(cause),
        };
        match outcome {
            Err(cause) if self.is_alive() || self.has_processes() => Err(cause.into()),
            _ => Ok(guard),
        }
    }

    /// Ends every process in the sandbox, even during a pause. `why` is a clause that its running commands are given.
    pub fn end(&self, why: &str) {
        self.context.link.end(why);
    }

    /// Explains why the first process did not answer its first order.
    fn failure(&self, cause: &std::io::Error) -> SandboxError {
        match self.process.complaint() {
            complaint if complaint.starts_with("bwrap:") => SandboxError::from_bubblewrap(&complaint),
            complaint if complaint.is_empty() => SandboxError(cause.to_string()),
            complaint => SandboxError(complaint),
        }
    }
}

impl Drop for CommandSandbox {
    fn drop(&mut self) {
        self.end("the gate closed it");
    }
}

impl Drop for PauseGuard {
    fn drop(&mut self) {
        if let Some(order) = self.order {
            self.link.tell(&SandboxOrder::Resume(order));
        }
        self.pauses.send_modify(|count| *count = count.saturating_sub(1));
    }
}
