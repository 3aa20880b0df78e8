//! Carries TCP connections between the machine's loopback and a sandbox's.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use super::link::FirstProcessLink;
use super::notes::PendingNotes;
use crate::control::listen;
use crate::network::FIRST_UNPRIVILEGED_PORT;

/// The most ports of one sandbox that are published at once.
const MAX_PUBLISHED_PORTS: usize = 32;
/// The most connections that are carried at once in each direction. Further ones wait.
const MAX_CARRIED_CONNECTIONS: usize = 256;
const BACKLOG: u32 = 128;
const LOOPBACKS: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// The servers in a sandbox that can be reached from the machine's loopback, on the same ports.
pub(super) struct PublishedPorts {
    link: Arc<FirstProcessLink>,
    reserved: BTreeSet<u16>,
    notes: Arc<PendingNotes>,
    slots: Arc<Semaphore>,
    published: BTreeMap<u16, AbortOnDropHandle<()>>,
    /// The ports that were in use on the machine. They are not tried again while the server inside lasts, so that it
    /// cannot take over from a server of the user's that restarts.
    taken: BTreeSet<u16>,
}

impl PublishedPorts {
    pub fn new(link: Arc<FirstProcessLink>, reserved: BTreeSet<u16>, notes: Arc<PendingNotes>) -> Self {
        let slots = Arc::new(Semaphore::new(MAX_CARRIED_CONNECTIONS));
        Self { link, reserved, notes, slots, published: BTreeMap::new(), taken: BTreeSet::new() }
    }

    /// Publishes the ports on which something now listens inside, and withdraws the others.
    pub fn update(&mut self, listening: &[SocketAddr]) {
        let is_local = |address: &&SocketAddr| {
            let ip = address.ip().to_canonical();
            ip.is_unspecified() || LOOPBACKS.contains(&ip)
        };
        let mut ports = BTreeSet::from_iter(listening.iter().filter(is_local).map(SocketAddr::port));
        ports.retain(|port| *port >= FIRST_UNPRIVILEGED_PORT && !self.reserved.contains(port));
        self.published.retain(|port, _| ports.contains(port));
        self.taken.retain(|port| ports.contains(port));
        for port in ports {
            let is_known = self.published.contains_key(&port) || self.taken.contains(&port);
            if !is_known && self.published.len() < MAX_PUBLISHED_PORTS && self.publish(port).is_err() {
                self.taken.insert(port);
                self.notes.extend([format!(
                    "Port {port} is in use on the user's machine, so only commands in the sandbox can reach the \
                     server on it. If the user should see that server, start it on another port."
                )]);
            }
        }
    }

    /// Takes the port on both loopback addresses or on neither, since `localhost` may lead to either.
    fn publish(&mut self, port: u16) -> io::Result<()> {
        let mut listeners = Vec::new();
        for ip in LOOPBACKS {
            match listen_on_machine(SocketAddr::new(ip, port)) {
                Ok(listener) => listeners.push(listener),
                Err(cause) if ip.is_ipv6() && cause.kind() != io::ErrorKind::AddrInUse => {}
                Err(cause) => return Err(cause),
            }
        }
        let link = self.link.clone();
        let carried = carry(listeners, self.slots.clone(), move |address| {
            let link = link.clone();
            async move { link.connect(address).await }
        });
        self.published.insert(port, AbortOnDropHandle::new(tokio::spawn(carried)));
        Ok(())
    }
}

/// Listens on `ports` inside the sandbox. The returned future carries their connections to the machine's loopback.
pub(super) async fn offer_machine_ports(
    link: &FirstProcessLink,
    ports: &[u16],
) -> io::Result<impl Future<Output = ()> + use<>> {
    let mut listeners = Vec::new();
    for port in ports {
        for address in LOOPBACKS.map(|ip| SocketAddr::new(ip, *port)) {
            match listen(link.socket_for(address).await?, address) {
                Ok(listener) => listeners.push(listener),
                Err(cause) if address.is_ipv4() => tracing::warn!("the sandbox cannot offer port {port}: {cause}"),
                Err(_) => {}
            }
        }
    }
    Ok(carry(listeners, Arc::new(Semaphore::new(MAX_CARRIED_CONNECTIONS)), TcpStream::connect))
}

fn listen_on_machine(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // A server that restarts gets its port back at once. Linux still refuses a port on which another socket listens.
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Joins each connection to one that `connect` makes to the same port on the other side, until the future is dropped.
async fn carry<Connecting>(
    listeners: Vec<TcpListener>,
    slots: Arc<Semaphore>,
    connect: impl Fn(SocketAddr) -> Connecting + Clone + Send + Sync + 'static,
) where
    Connecting: Future<Output = io::Result<TcpStream>> + Send,
{
    let (slots, connect) = (&slots, &connect);
    let accept = |mut listener: TcpListener| async move {
        loop {
            let (client, _) = axum::serve::Listener::accept(&mut listener).await;
            let Ok(slot) = slots.clone().acquire_owned().await else { return };
            let connect = connect.clone();
            tokio::spawn(async move {
                drop(join(client, connect).await);
                drop(slot);
            });
        }
    };
    join_all(listeners.into_iter().map(accept)).await;
}

async fn join<Connecting>(mut client: TcpStream, connect: impl Fn(SocketAddr) -> Connecting) -> io::Result<()>
where
    Connecting: Future<Output = io::Result<TcpStream>>,
{
    let asked = client.local_addr()?;
    // A server often listens on only one of the two loopback addresses.
    let other = LOOPBACKS.into_iter().find(|ip| *ip != asked.ip()).unwrap_or(asked.ip());
    let mut server = match connect(asked).await {
        Ok(server) => server,
        Err(_) => connect(SocketAddr::new(other, asked.port())).await?,
    };
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}
