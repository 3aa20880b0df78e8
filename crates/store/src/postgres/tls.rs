//! Sets up TLS for PostgreSQL, with the level of certificate verification that the URL's `sslmode` asks for.

use std::error::Error;
use std::sync::Arc;

use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{
    self, CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

use super::certificates::{self, PrivateCertificate};

/// How strictly the server's certificate is verified.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum CertificateCheck {
    /// Any certificate is accepted.
    Skip,
    /// The certificate must be signed by a trusted certificate authority.
    Authority,
    /// The certificate must be signed by a trusted certificate authority, and must match the server's host name.
    AuthorityAndName,
}

/// A certificate verifier that trusts only the certificates in the `sslrootcert` file.
#[derive(Debug)]
struct RootFileVerifier {
    check: CertificateCheck,
    roots: Vec<CertificateDer<'static>>,
    /// The same certificates as `roots`, in the form that rustls takes.
    anchors: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

/// Builds the TLS connector. `root_file` is the path of a PEM file of trusted certificates. Without that file, a full
/// verification uses the system's authorities.
pub(super) fn connector(check: CertificateCheck, root_file: Option<&str>) -> Result<MakeRustlsConnect, Box<dyn Error>> {
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let verifier: Arc<dyn ServerCertVerifier> = if check == CertificateCheck::AuthorityAndName && root_file.is_none() {
        Arc::new(rustls_platform_verifier::Verifier::new(provider.clone())?)
    } else {
        let root_file = root_file.filter(|_| check != CertificateCheck::Skip);
        let roots = root_file.map(read_roots).transpose()?.unwrap_or_default();
        let mut anchors = RootCertStore::empty();
        for root in &roots {
            anchors.add(root.clone())?;
        }
        Arc::new(RootFileVerifier { check, roots, anchors, algorithms: provider.signature_verification_algorithms })
    };
    let versions = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(MakeRustlsConnect::new(versions.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth()))
}

fn read_roots(path: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let roots: Result<Vec<_>, _> = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    let roots = roots.map_err(|error| format!("{path}: {error}"))?;
    if roots.is_empty() { Err(format!("{path} holds no certificate in PEM form")) } else { Ok(roots) }
}

impl RootFileVerifier {
    /// Verifies a certificate by the rules for web servers. `name` is the host name that it must match, if any.
    fn verify_by_web_rules(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: Option<&ServerName<'_>>,
        now: UnixTime,
    ) -> Result<(), rustls::Error> {
        let own = ParsedCertificate::try_from(own)?;
        verify_server_cert_signed_by_trust_anchor(&own, &self.anchors, intermediates, now, self.algorithms.all)?;
        name.map_or(Ok(()), |name| verify_server_name(&own, name))
    }
}

impl ServerCertVerifier for RootFileVerifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let name = (self.check == CertificateCheck::AuthorityAndName).then_some(name);
        if self.check != CertificateCheck::Skip
            && let Err(refusal) = self.verify_by_web_rules(own, intermediates, name, now)
        {
            let private = PrivateCertificate::recognize(own, &self.roots).ok_or(refusal)?;
            private.verify_trust(intermediates, &self.roots, now, self.algorithms.all)?;
            if let Some(name) = name {
                private.verify_name(name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let Some(key) = certificates::key_if_unsupported(own) else {
            return crypto::verify_tls12_signature(message, own, signed, &self.algorithms);
        };
        let mut schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        if schemes.any(|(_, algorithms)| certificates::is_signed_by(&key, message, signed.signature(), algorithms)) {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match certificates::key_if_unsupported(own) {
            Some(key) => crypto::verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms),
            None => crypto::verify_tls13_signature(message, own, signed, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
