//! Listens on the Unix sockets through which a confined coding agent's hook and wrapper reach the gate.

use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result};
use axum::serve::Listener;
use tokio::net::{UnixListener, UnixStream};
use trainstop_engine::{ConfinementPlaces, Gate, serve_wrapper};

use crate::console::sockets::GateSockets;

/// The gate's Unix sockets. They are opened once the policy has a confined agent, at the start or after a reload.
pub struct LocalSockets {
    gate: Gate,
    places: Option<ConfinementPlaces>,
    listeners: Option<[UnixListener; 2]>,
}

impl LocalSockets {
    pub fn new(gate: &Gate, places: Option<ConfinementPlaces>) -> Result<Self> {
        let mut sockets = Self { gate: gate.clone(), places, listeners: None };
        sockets.open_if_needed()?;
        Ok(sockets)
    }

    /// Waits for the next connection to the socket that serves HTTP, and serves the wrapper's connections meanwhile.
    pub async fn accept(&mut self) -> UnixStream {
        loop {
            let Some([http, commands]) = &mut self.listeners else {
                if !self.gate.catalog().wait_for_possible_change().await {
                    std::future::pending::<()>().await;
                }
                if let Err(error) = self.open_if_needed() {
                    tracing::error!("{error:#}");
                }
                continue;
            };
            tokio::select! {
                (stream, _) = Listener::accept(http) => return stream,
                (stream, _) = Listener::accept(commands) => drop(tokio::spawn(serve_wrapper(self.gate.clone(), stream))),
            }
        }
    }

    fn open_if_needed(&mut self) -> Result<()> {
        let Some(mut places) = self.places.take_if(|_| self.gate.policy().has_confined_agent()) else { return Ok(()) };
        let open = || {
            let sockets = GateSockets::of(&self.gate.settings().state)?;
            io::Result::Ok(([listen(&sockets.http)?, listen(&sockets.commands)?], sockets.folder))
        };
        let (listeners, folder) = open().context("cannot open the sockets for confined agents")?;
        places.hidden.push(folder);
        self.gate.enable_confinement(places);
        self.listeners = Some(listeners);
        Ok(())
    }
}

/// Listens at `path`, in place of the socket that an earlier gate has left there.
fn listen(path: &Path) -> io::Result<UnixListener> {
    match std::fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => UnixListener::bind(path),
    }
}
