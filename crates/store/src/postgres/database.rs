//! Parses a PostgreSQL URL in the form that libpq accepts, and connects to one of the servers that it names.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::join;
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, Connection, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;
use url::form_urlencoded;

use super::connection::error_message;
use super::pooler;
use super::tls::{self, CertificateCheck};
use crate::error::StoreError;

/// The default time allowed for connecting to each server.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

type Connected = (Client, Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>, ReachedServer);

/// The address and connection settings of a PostgreSQL database. Its `Display` and `Debug` output omits the password.
#[derive(Clone)]
pub struct Database(Arc<DatabaseServers>);

struct DatabaseServers {
    /// A separate configuration for each server in the URL. The driver accepts several servers in one configuration,
    /// but would wait forever on a server that accepts the connection and then sends nothing.
    configs: Vec<Config>,
    tls: MakeRustlsConnect,
    /// The index in `configs` of the server to try first.
    preferred: AtomicUsize,
    /// The number of times that a server has turned read-only. Connections from before the last time are not used.
    generation: AtomicUsize,
    /// For each server, whether it is known to give every connection a session of its own.
    has_own_sessions: Vec<AtomicBool>,
    /// Lets one check for a pooler run at a time, because each check needs an extra connection.
    pooler_check: Mutex<()>,
}

/// The server that one connection leads to.
#[derive(Clone)]
pub(super) struct ReachedServer {
    servers: Arc<DatabaseServers>,
    index: usize,
    generation: usize,
}

impl Database {
    /// Parses a `postgres://` URL. The `sslmode` and `sslrootcert` parameters have the same meaning as in libpq,
    /// and so does the variable `PGPASSWORD`.
    pub fn parse(url: &str) -> Result<Self, StoreError> {
        let malformed = |why: &str| StoreError::MalformedUrl(why.to_owned());
        let (address, query) = url.trim().split_once('?').unwrap_or((url.trim(), ""));
        if !["postgres://", "postgresql://"].iter().any(|scheme| address.starts_with(scheme)) {
            return Err(malformed("write postgres://USER:PASSWORD@HOST/NAME"));
        }
        // The driver does not fully support `sslmode` or `sslrootcert`, so they are removed from the URL and handled
        // here.
        let (ours, others): (Vec<_>, Vec<_>) =
            query.split('&').partition(|pair| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert="));
        let given = |key: &str| {
            let pairs = ours.iter().flat_map(|pair| form_urlencoded::parse(pair.as_bytes()));
            pairs.filter(|(name, _)| name == key).last().map(|(_, value)| value.into_owned())
        };
        let has = |key: &str| others.iter().any(|pair| pair.starts_with(key));
        let addresses = if has("hostaddr=") { vec![address.to_owned()] } else { split_by_server(address) };
        let configs = addresses.iter().map(|address| format!("{address}?{}", others.join("&")).parse());
        let mut configs: Vec<Config> =
            configs.collect::<Result<_, _>>().map_err(|error| malformed(&error_message(&error)))?;
        if address.matches('@').count() > 1 {
            return Err(malformed("write an @ in a password as %40"));
        }
        let roots = given("sslrootcert");
        let (mode, trust) = match (given("sslmode").as_deref(), roots.as_deref()) {
            (Some("verify-full") | None, Some("system")) | (Some("verify-full"), _) => {
                (SslMode::Require, CertificateCheck::AuthorityAndName)
            }
            (_, Some("system")) => return Err(malformed("sslrootcert=system needs sslmode=verify-full")),
            (Some("verify-ca"), None) => return Err(malformed("sslmode=verify-ca needs sslrootcert")),
            (Some("verify-ca" | "require"), Some(_)) => (SslMode::Require, CertificateCheck::Authority),
            (Some("require"), None) => (SslMode::Require, CertificateCheck::Skip),
            (Some("prefer" | "allow") | None, Some(_)) => (SslMode::Prefer, CertificateCheck::Authority),
            (Some("prefer" | "allow") | None, None) => (SslMode::Prefer, CertificateCheck::Skip),
            (Some("disable"), _) => (SslMode::Disable, CertificateCheck::Skip),
            (Some(_), _) => {
                return Err(malformed("sslmode is one of disable, prefer, require, verify-ca and verify-full"));
            }
        };
        for config in &mut configs {
            let name = config.get_application_name().unwrap_or("trainstop").to_owned();
            let limit = *config.get_connect_timeout().unwrap_or(&CONNECT_TIMEOUT);
            config.ssl_mode(mode).application_name(name).connect_timeout(limit);
            if config.get_password().is_none_or(<[u8]>::is_empty)
                && let Some(password) = std::env::var_os("PGPASSWORD").filter(|password| !password.is_empty())
            {
                config.password(password.as_bytes());
            }
            // By default only a primary is used, because a standby cannot commit and may not have received a revocation
            // yet.
            if !has("target_session_attrs=") {
                config.target_session_attrs(TargetSessionAttrs::ReadWrite);
            }
        }
        let tls = tls::connector(trust, roots.as_deref().filter(|roots| *roots != "system"));
        let tls = tls.map_err(|why| malformed(&format!("its TLS cannot be set up: {why}")))?;
        Ok(Self(Arc::new(DatabaseServers {
            has_own_sessions: configs.iter().map(|_| AtomicBool::new(false)).collect(),
            configs,
            tls,
            preferred: AtomicUsize::new(0),
            generation: AtomicUsize::new(0),
            pooler_check: Mutex::new(()),
        })))
    }

    /// Tries each server in turn, starting with the one that last accepted a connection. If all fail, returns the last
    /// error.
    pub(super) async fn connect(&self) -> Result<Connected, String> {
        let DatabaseServers { configs, tls, preferred, generation, .. } = &*self.0;
        let generation = generation.load(Ordering::Relaxed);
        let (first, mut why) = (preferred.load(Ordering::Relaxed), String::new());
        for (index, config) in configs.iter().enumerate().cycle().skip(first).take(configs.len()) {
            let hosts = config.get_hosts().len().max(config.get_hostaddrs().len());
            // Time for two attempts is allowed, because a host name may resolve to two addresses of which the first
            // never responds.
            let tries = hosts.max(configs.len().min(2)) as u32;
            let limit = config.get_connect_timeout().unwrap_or(&CONNECT_TIMEOUT).saturating_mul(tries);
            why = match timeout(limit, config.connect(tls.clone())).await {
                Ok(Ok((client, connection))) => {
                    preferred.store(index, Ordering::Relaxed);
                    return Ok((client, connection, ReachedServer { servers: self.0.clone(), index, generation }));
                }
                Ok(Err(error)) => error_message(&error),
                Err(_) => "it did not answer".to_owned(),
            };
        }
        Err(why)
    }
}

impl ReachedServer {
    /// Fails if `client` is connected through a pooler that shares sessions. Call this before changing the session.
    pub async fn require_own_session(&self, client: &Client) -> Result<(), String> {
        let DatabaseServers { configs, tls, has_own_sessions, pooler_check, .. } = &*self.servers;
        let (config, is_known) = configs.get(self.index).zip(has_own_sessions.get(self.index)).ok_or("no server")?;
        let _turn = pooler_check.lock().await;
        if is_known.load(Ordering::Relaxed) {
            return Ok(());
        }
        let (second, connection) = config.connect(tls.clone()).await.map_err(|error| error_message(&error))?;
        // The second connection ends when its client is dropped, at the end of the comparison.
        let (own, _) = join(async move { pooler::have_own_sessions(client, &second).await }, connection).await;
        if !own.map_err(|error| error_message(&error))? {
            return Err(pooler::SHARED_SESSIONS.to_owned());
        }
        is_known.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Notes that the connection was lost. A pooler may have restarted in another mode, so it is checked again.
    pub fn note_lost_connection(&self) {
        if let Some(is_known) = self.servers.has_own_sessions.get(self.index) {
            is_known.store(false, Ordering::Relaxed);
        }
    }

    /// Gives up every connection of this process, because the server has turned read-only. The connections that only
    /// read must go too, since a former primary does not learn of new revocations.
    pub fn abandon(&self) {
        let DatabaseServers { preferred, generation, .. } = &*self.servers;
        if generation
            .compare_exchange(self.generation, self.generation + 1, Ordering::Relaxed, Ordering::Relaxed)
            .is_ok()
        {
            preferred.store(self.index + 1, Ordering::Relaxed);
            tracing::warn!("the database server has turned read-only; looking for one that accepts writes");
        }
    }

    pub fn is_abandoned(&self) -> bool {
        self.servers.generation.load(Ordering::Relaxed) != self.generation
    }
}

/// Splits a URL with several servers into one URL for each. For example, `postgres://me@one,two/gate` becomes
/// `postgres://me@one/gate` and `postgres://me@two/gate`.
fn split_by_server(address: &str) -> Vec<String> {
    let starts = address.find('@').or_else(|| Some(address.find("//")? + 1)).map_or(0, |at| at + 1);
    let (before, rest) = address.split_at(starts);
    let (hosts, name) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    hosts.split(',').map(|host| [before, host, name].concat()).collect()
}

impl std::fmt::Display for Database {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let configs = &self.0.configs;
        let hosts = configs.iter().flat_map(Config::get_hosts).map(|host| match host {
            Host::Tcp(name) => name.clone(),
            Host::Unix(path) => path.display().to_string(),
        });
        let name = configs.first().and_then(|config| config.get_dbname().or(config.get_user())).unwrap_or_default();
        write!(f, "the database {name} on {}", Vec::from_iter(hosts).join(" or "))
    }
}

impl std::fmt::Debug for Database {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}
