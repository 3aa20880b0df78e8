//! A database's URL, as libpq takes it.

use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;
use url::form_urlencoded;

use super::tls::{self, Trust};
use crate::StoreError;

/// For each host.
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// It prints no password.
#[derive(Clone)]
pub struct Database(Arc<(Config, MakeRustlsConnect)>);

impl Database {
    /// `sslmode` and `sslrootcert` mean what they do to libpq.
    pub fn parse(url: &str) -> Result<Self, StoreError> {
        let malformed = |why: &str| StoreError::MalformedUrl(why.to_owned());
        let (address, query) = url.trim().split_once('?').unwrap_or((url.trim(), ""));
        if !["postgres://", "postgresql://"].iter().any(|scheme| address.starts_with(scheme)) {
            return Err(malformed("write postgres://USER:PASSWORD@HOST/NAME"));
        }
        // The driver knows neither of those keys in full.
        let (ours, others): (Vec<_>, Vec<_>) =
            query.split('&').partition(|pair| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert="));
        let given = |key: &str| {
            let pairs = ours.iter().flat_map(|pair| form_urlencoded::parse(pair.as_bytes()));
            pairs.filter(|(name, _)| name == key).last().map(|(_, value)| value.into_owned())
        };
        let mut config: Config = format!("{address}?{}", others.join("&"))
            .parse()
            .map_err(|error| malformed(&super::connection::cause(&error)))?;
        if address.matches('@').count() > 1 {
            return Err(malformed("write an @ in a password as %40"));
        }
        let roots = given("sslrootcert");
        let (mode, trust) = match (given("sslmode").as_deref(), roots.as_deref()) {
            (Some("verify-full") | None, Some("system")) | (Some("verify-full"), _) => (SslMode::Require, Trust::Name),
            (_, Some("system")) => return Err(malformed("sslrootcert=system needs sslmode=verify-full")),
            (Some("verify-ca"), None) => return Err(malformed("sslmode=verify-ca needs sslrootcert")),
            (Some("verify-ca" | "require"), Some(_)) => (SslMode::Require, Trust::Authority),
            (Some("require"), None) => (SslMode::Require, Trust::Anyone),
            (Some("prefer" | "allow") | None, Some(_)) => (SslMode::Prefer, Trust::Authority),
            (Some("prefer" | "allow") | None, None) => (SslMode::Prefer, Trust::Anyone),
            (Some("disable"), _) => (SslMode::Disable, Trust::Anyone),
            (Some(_), _) => {
                return Err(malformed("sslmode is one of disable, prefer, require, verify-ca and verify-full"));
            }
        };
        let name = config.get_application_name().unwrap_or("trainstop").to_owned();
        let patience = *config.get_connect_timeout().unwrap_or(&CONNECT_TIMEOUT);
        config.ssl_mode(mode).application_name(name).connect_timeout(patience);
        // A standby takes no commit, and may not know of a revocation yet.
        if !others.iter().any(|pair| pair.starts_with("target_session_attrs=")) {
            config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        }
        let tls = tls::connector(trust, roots.as_deref().filter(|roots| *roots != "system"));
        Ok(Self(Arc::new((config, tls.map_err(|why| malformed(&format!("its TLS cannot be set up: {why}")))?))))
    }

    pub(super) fn parts(&self) -> &(Config, MakeRustlsConnect) {
        &self.0
    }
}

impl std::fmt::Display for Database {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let config = &self.0.0;
        let hosts = config.get_hosts().iter().map(|host| match host {
            Host::Tcp(name) => name.clone(),
            Host::Unix(path) => path.display().to_string(),
        });
        let name = config.get_dbname().or(config.get_user()).unwrap_or_default();
        write!(f, "the database {name} on {}", Vec::from_iter(hosts).join(" or "))
    }
}

impl std::fmt::Debug for Database {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}
