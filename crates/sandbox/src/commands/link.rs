//! Implements the gate's end of the socket to a sandbox's first process.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::net::{TcpSocket, UnixStream};
use tokio::sync::{mpsc, oneshot};

use super::frames::{self, MAX_FRAME_BYTES};
use super::messages::{FirstProcessSetup, OrderId, OrderReply, SandboxOrder, SandboxReport};

/// The most orders that wait to be written. A first process that falls this far behind is stuck, so it is ended.
const MAX_QUEUED_ORDERS: usize = 2048;
/// How long the first process may take to answer an order, other than one to run a command.
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) type QueuedOrder = (Vec<u8>, Vec<OwnedFd>);
pub(super) type AwaitedOrderReply = oneshot::Receiver<(OrderReply, Vec<OwnedFd>)>;

pub(super) struct FirstProcessLink {
    socket: UnixStream,
    queue: mpsc::Sender<QueuedOrder>,
    next_id: AtomicU64,
    has_processes: AtomicBool,
    state: Mutex<LinkState>,
}

#[derive(Default)]
struct LinkState {
    awaited: HashMap<OrderId, oneshot::Sender<(OrderReply, Vec<OwnedFd>)>>,
    /// Why the sandbox ended, or `None` while it lasts.
    ending: Option<String>,
}

impl FirstProcessLink {
    /// Returns the link, and the queue to give to [`Self::serve`].
    pub fn new(socket: UnixStream, setup: &FirstProcessSetup) -> io::Result<(Self, mpsc::Receiver<QueuedOrder>)> {
        let (queue, queued) = mpsc::channel(MAX_QUEUED_ORDERS);
        queue.try_send((frames::encode(setup)?, Vec::new())).map_err(io::Error::other)?;
        let (next_id, has_processes, state) = Default::default();
        Ok((Self { socket, queue, next_id, has_processes, state }, queued))
    }

    /// Writes orders and reads reports until the sandbox has ended. A report of listening sockets is handled before any
    /// later reply is delivered.
    pub async fn serve(&self, mut queued: mpsc::Receiver<QueuedOrder>, mut on_listening: impl FnMut(&[SocketAddr])) {
        let write = async {
            while let Some((frame, descriptors)) = queued.recv().await
                && frames::send(&self.socket, &frame, &descriptors).await.is_ok()
            {}
            std::future::pending().await
        };
        let mut ending = "its first process was killed".to_owned();
        let read = async {
            while let Ok((report, descriptors)) = frames::receive(&self.socket, MAX_FRAME_BYTES).await {
                match report {
                    SandboxReport::Reply(id, reply) => {
                        let awaited = self.state().awaited.remove(&id);
                        drop(awaited.map(|awaited| awaited.send((reply, descriptors))));
                    }
                    SandboxReport::HasProcesses(has_any) => self.has_processes.store(has_any, Ordering::SeqCst),
                    SandboxReport::Listening(addresses) => on_listening(&addresses),
                    SandboxReport::Ending(why) => ending = why,
                }
            }
        };
        tokio::select! {
            () = write => {}
            () = read => {}
        }
        // The socket closes only when bubblewrap exits, which it does after every process inside has gone.
        self.has_processes.store(false, Ordering::SeqCst);
        self.end(&ending);
        self.state().awaited.clear();
    }

    /// Ends the sandbox. The first process kills everything when it reads the end of its orders.
    pub fn end(&self, why: &str) {
        self.state().ending.get_or_insert_with(|| why.to_owned());
        // This fails only if the other end has already gone.
        let _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Write);
    }

    /// Returns why the sandbox ended, or `None` while it lasts.
    pub fn ending(&self) -> Option<String> {
        self.state().ending.clone()
    }

    pub fn has_processes(&self) -> bool {
        self.has_processes.load(Ordering::SeqCst)
    }

    /// Sends an order that has no reply. It is not needed once the sandbox has ended, so it cannot fail.
    pub fn tell(&self, order: &SandboxOrder) {
        drop(self.send(order, Vec::new()));
    }

    /// Queues an order. The reply's channel closes if the sandbox ends first.
    pub fn send(&self, order: &SandboxOrder, descriptors: Vec<OwnedFd>) -> io::Result<(OrderId, AwaitedOrderReply)> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let frame = frames::encode(&(id, order))?;
        let (awaited, reply) = oneshot::channel();
        let mut state = self.state();
        if let Some(why) = &state.ending {
            return Err(io::Error::other(format!("the sandbox has ended, because {why}")));
        }
        state.awaited.retain(|_, awaited| !awaited.is_closed());
        state.awaited.insert(id, awaited);
        drop(state);
        if self.queue.try_send((frame, descriptors)).is_err() {
            self.end("its first process stopped answering");
            return Err(io::Error::other("the sandbox's first process stopped answering"));
        }
        Ok((id, reply))
    }

    pub async fn ask(&self, order: &SandboxOrder) -> io::Result<(OrderReply, Vec<OwnedFd>)> {
        self.wait_for(self.send(order, Vec::new())?.1).await
    }

    pub async fn wait_for(&self, reply: AwaitedOrderReply) -> io::Result<(OrderReply, Vec<OwnedFd>)> {
        match tokio::time::timeout(REPLY_TIMEOUT, reply).await {
            Ok(Ok((OrderReply::Failed(why), _))) => Err(io::Error::other(why)),
            Ok(Ok(reply)) => Ok(reply),
            Ok(Err(_)) => Err(io::Error::other(self.ending().unwrap_or_default())),
            Err(_) => {
                self.end("its first process stopped answering");
                Err(io::Error::other("the sandbox's first process did not answer in time"))
            }
        }
    }

    /// Returns a new socket that belongs to the sandbox's network and suits `address`, or `None` if the
    /// kernel has no such sockets.
    pub async fn socket_for(&self, address: SocketAddr) -> io::Result<Option<OwnedFd>> {
        Ok(self.ask(&SandboxOrder::Socket { is_ipv6: address.is_ipv6() }).await?.1.pop())
    }

    /// Connects to a server in the sandbox.
    pub async fn connect(&self, address: SocketAddr) -> io::Result<tokio::net::TcpStream> {
        let socket = self.socket_for(address).await?.ok_or(io::ErrorKind::AddrNotAvailable)?;
        TcpSocket::from_std_stream(socket.into()).connect(address).await
    }

    fn state(&self) -> MutexGuard<'_, LinkState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
