//! Implements the certificate authority with which one sandbox's proxy ends TLS.
//!
//! The authority's key exists only in the memory of the sandbox's parent, and only that sandbox trusts it, so the
//! authority ends with the sandbox. Its certificate is nevertheless valid for a year, because a running program never
//! reads its trusted roots again. The certificates of hosts last for days, and are replaced as they age.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const AUTHORITY_DAYS: u32 = 365;
const HOST_DAYS: u32 = 7;
/// The most hosts whose certificates are kept. When one more is needed, the oldest is dropped.
const MAX_CACHED_HOSTS: usize = 256;
/// The protocols that a program may ask for in the TLS handshake.
pub(crate) const TLS_PROTOCOLS: [&[u8]; 2] = [b"http/1.1", b"http/1.0"];

pub(crate) struct CertificateAuthority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    by_host: Mutex<HashMap<String, HostCertificate>>,
}

struct HostCertificate {
    issued_at: SystemTime,
    config: Arc<ServerConfig>,
}

impl CertificateAuthority {
    pub fn new(now: SystemTime) -> io::Result<Self> {
        let mut params = CertificateParams::default();
        describe(&mut params, "trainstop sandbox authority", now, AUTHORITY_DAYS);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let issuer = KeyPair::generate().and_then(|key| CertifiedIssuer::self_signed(params, key));
        Ok(Self { issuer: issuer.map_err(io::Error::other)?, by_host: Mutex::default() })
    }

    pub fn certificate_pem(&self) -> String {
        self.issuer.pem()
    }

    /// Returns the TLS settings with which to answer as `host`, which is a name, or an address without brackets.
    pub fn config_for(&self, host: &str, now: SystemTime) -> io::Result<Arc<ServerConfig>> {
        let mut by_host = self.by_host.lock().unwrap_or_else(PoisonError::into_inner);
        let is_fresh = |kept: &&HostCertificate| now.duration_since(kept.issued_at).is_ok_and(|age| age < DAY);
        if let Some(kept) = by_host.get(host).filter(is_fresh) {
            return Ok(kept.config.clone());
        }
        if by_host.len() >= MAX_CACHED_HOSTS
            && let Some(oldest) = by_host.iter().min_by_key(|(_, kept)| kept.issued_at).map(|(host, _)| host.clone())
        {
            by_host.remove(&oldest);
        }
        let config = Arc::new(self.issue(host, now).map_err(io::Error::other)?);
        by_host.insert(host.to_owned(), HostCertificate { issued_at: now, config: config.clone() });
        Ok(config)
    }

    /// Makes a certificate with every extension that OpenSSL's strict mode requires. Each certificate has a key of its
    /// own, because rcgen derives the serial number from the key.
    fn issue(&self, host: &str, now: SystemTime) -> Result<ServerConfig, Box<dyn std::error::Error + Send + Sync>> {
        let mut params = CertificateParams::new([host.to_owned()])?;
        describe(&mut params, "trainstop sandbox", now, HOST_DAYS);
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let chain = vec![params.signed_by(&key, &self.issuer)?.der().clone()];
        let mut config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        config.alpn_protocols = TLS_PROTOCOLS.map(Vec::from).into();
        Ok(config)
    }
}

/// Sets a certificate's name and lifetime. It is valid from a day ago, in case the clock is set back.
fn describe(params: &mut CertificateParams, name: &str, now: SystemTime, days: u32) {
    let now = rcgen::date_time_ymd(1970, 1, 1) + now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = now - DAY;
    params.not_after = now + DAY * days;
}

#[cfg(test)]
mod tests {
    use tokio_rustls::rustls::pki_types::UnixTime;
    use tokio_rustls::rustls::time_provider::TimeProvider;
    use tokio_rustls::rustls::{ClientConfig, RootCertStore};
    use tokio_rustls::{TlsAcceptor, TlsConnector};

    use super::*;

    #[derive(Debug)]
    struct FixedTime(SystemTime);

    impl TimeProvider for FixedTime {
        fn current_time(&self) -> Option<UnixTime> {
            self.0.duration_since(SystemTime::UNIX_EPOCH).ok().map(UnixTime::since_unix_epoch)
        }
    }

    async fn is_trusted(authority: &CertificateAuthority, config: Arc<ServerConfig>, now: SystemTime) -> bool {
        let mut roots = RootCertStore::empty();
        roots.add(authority.issuer.der().clone()).unwrap();
        let client = ClientConfig::builder_with_details(aws_lc_rs::default_provider().into(), Arc::new(FixedTime(now)));
        let client = client.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let (near, far) = tokio::io::duplex(1 << 16);
        let connector = TlsConnector::from(Arc::new(client.with_no_client_auth()));
        let connecting = connector.connect("forge.example".try_into().unwrap(), near);
        tokio::join!(connecting, TlsAcceptor::from(config).accept(far)).0.is_ok()
    }

    #[tokio::test]
    async fn a_hosts_certificate_expires_within_days_and_is_replaced_in_time() {
        let (start, later) = (SystemTime::now(), SystemTime::now() + DAY * 60);
        let authority = CertificateAuthority::new(start).unwrap();
        let first = authority.config_for("forge.example", start).unwrap();
        assert!(Arc::ptr_eq(&first, &authority.config_for("forge.example", start + DAY / 2).unwrap()));
        assert!(is_trusted(&authority, first.clone(), start).await);
        assert!(!is_trusted(&authority, first, later).await);
        assert!(is_trusted(&authority, authority.config_for("forge.example", later).unwrap(), later).await);
    }

    #[test]
    fn only_so_many_certificates_are_kept() {
        let authority = CertificateAuthority::new(SystemTime::now()).unwrap();
        for number in 0..MAX_CACHED_HOSTS + 5 {
            authority.config_for(&format!("host-{number}.example"), SystemTime::now()).unwrap();
        }
        assert_eq!(authority.by_host.lock().unwrap().len(), MAX_CACHED_HOSTS);
    }
}
