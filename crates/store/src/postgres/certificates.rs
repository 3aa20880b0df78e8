//! Verifies the server certificates that `psql` accepts and that the rules for web servers refuse.
//!
//! The recipes in PostgreSQL's manual make such certificates. They have X.509 version 1, or name their host only in the
//! common name, or are their own authority. `x509-parser` parses them, and `webpki` verifies every signature.

use tokio_rustls::rustls::client::verify_server_name;
use tokio_rustls::rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{self, CertificateError};
use x509_parser::prelude::{ParsedExtension, X509Certificate, X509Version, parse_x509_certificate};

/// The largest number of intermediate certificates that are considered.
const MAX_INTERMEDIATES: usize = 8;

type SignatureAlgorithms<'a> = &'a [&'a dyn SignatureVerificationAlgorithm];

/// A server's certificate that has no alternative names, or that is self-signed and is itself in `sslrootcert`.
pub(super) struct PrivateCertificate<'a> {
    der: &'a CertificateDer<'a>,
    parsed: X509Certificate<'a>,
    is_root: bool,
    has_alternative_names: bool,
}

impl<'a> PrivateCertificate<'a> {
    /// Returns `None` for any other kind of certificate, for which the rules for web servers are final.
    pub fn recognize(der: &'a CertificateDer<'a>, roots: &[CertificateDer<'_>]) -> Option<Self> {
        let parsed = parse(der)?;
        let is_root = is_self_issued(&parsed) && roots.iter().any(|root| **root == **der);
        let has_alternative_names = parsed.subject_alternative_name().ok()?.is_some();
        (is_root || !has_alternative_names).then_some(Self { der, parsed, is_root, has_alternative_names })
    }

    /// Checks that the certificate is valid now, and that it is one of `roots` or has a chain of signatures to one.
    pub fn verify_trust(
        &self,
        intermediates: &[CertificateDer<'_>],
        roots: &[CertificateDer<'_>],
        now: UnixTime,
        algorithms: SignatureAlgorithms<'_>,
    ) -> Result<(), CertificateError> {
        require_usable(&self.parsed, now)?;
        if self.is_root {
            return Ok(());
        }
        let roots = Vec::from_iter(roots.iter().filter_map(|der| parse(der)));
        let intermediates = Vec::from_iter(intermediates.iter().take(MAX_INTERMEDIATES).filter_map(|der| parse(der)));
        let mut subject = &self.parsed;
        // `depth` is the number of intermediates between the server's certificate and the issuer that is sought.
        for depth in 0..=intermediates.len() {
            let has_issued = |issuer: &X509Certificate<'_>| {
                require_usable(issuer, now).is_ok() && has_signed(issuer, subject, algorithms)
            };
            // A version 1 certificate cannot say that it is an authority, so it counts as one only if it is a root.
            let is_old_root = |root: &X509Certificate<'_>| root.version() == X509Version::V1 && is_self_issued(root);
            if roots.iter().any(|root| (is_authority(root, depth) || is_old_root(root)) && has_issued(root)) {
                return if self.parsed.is_ca() { Err(CertificateError::InvalidPurpose) } else { Ok(()) };
            }
            let issuer = intermediates.iter().find(|issuer| is_authority(issuer, depth) && has_issued(issuer));
            subject = issuer.ok_or(CertificateError::UnknownIssuer)?;
        }
        Err(CertificateError::UnknownIssuer)
    }

    /// Checks that the certificate is for `host`. The common name counts only if there are no alternative names.
    pub fn verify_name(&self, host: &ServerName<'_>) -> Result<(), rustls::Error> {
        if self.has_alternative_names {
            return verify_server_name(&self.der.try_into()?, host);
        }
        let name = self.parsed.subject().iter_common_name().next().and_then(|name| name.as_str().ok());
        if name.is_some_and(|name| is_name_of(name, host)) {
            return Ok(());
        }
        let presented = Vec::from_iter(name.map(|name| format!("{name:.255?}")));
        Err(CertificateError::NotValidForNameContext { expected: host.to_owned(), presented }.into())
    }
}

/// Returns the public key of a certificate that rustls cannot parse, such as one of X.509 version 1. Returns `None` for
/// any other certificate.
pub(super) fn key_if_unsupported(der: &CertificateDer<'_>) -> Option<SubjectPublicKeyInfoDer<'static>> {
    if ParsedCertificate::try_from(der).is_ok() {
        return None;
    }
    Some(parse(der)?.public_key().raw.to_vec().into())
}

/// Returns whether `signature` is the key's signature of `message`, by one of `algorithms`.
pub(super) fn is_signed_by(
    key: &SubjectPublicKeyInfoDer<'_>,
    message: &[u8],
    signature: &[u8],
    algorithms: SignatureAlgorithms<'_>,
) -> bool {
    webpki::RawPublicKeyEntity::try_from(key).is_ok_and(|key| {
        algorithms.iter().any(|algorithm| key.verify_signature(*algorithm, message, signature).is_ok())
    })
}

fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    let (rest, certificate) = parse_x509_certificate(der).ok()?;
    rest.is_empty().then_some(certificate)
}

fn is_self_issued(certificate: &X509Certificate<'_>) -> bool {
    certificate.subject().as_raw() == certificate.issuer().as_raw()
}

fn has_signed(
    issuer: &X509Certificate<'_>,
    subject: &X509Certificate<'_>,
    algorithms: SignatureAlgorithms<'_>,
) -> bool {
    let (message, signature) = (subject.tbs_certificate.as_ref(), &subject.signature_value.data);
    issuer.subject().as_raw() == subject.issuer().as_raw()
        && is_signed_by(&issuer.public_key().raw.into(), message, signature, algorithms)
}

/// Returns whether a certificate may sign others, with `depth` intermediates below it.
fn is_authority(certificate: &X509Certificate<'_>, depth: usize) -> bool {
    let Ok(Some(constraints)) = certificate.basic_constraints() else { return false };
    constraints.value.ca
        && constraints.value.path_len_constraint.is_none_or(|max| depth <= max as usize)
        && certificate.key_usage().is_ok_and(|usage| usage.is_none_or(|usage| usage.value.key_cert_sign()))
}

/// Checks what every certificate of a chain needs: it is valid now, may serve TLS, and has no restriction that this
/// module would ignore.
fn require_usable(certificate: &X509Certificate<'_>, now: UnixTime) -> Result<(), CertificateError> {
    let (validity, now) = (certificate.validity(), now.as_secs().cast_signed());
    if now < validity.not_before.timestamp() {
        return Err(CertificateError::NotValidYet);
    }
    if now > validity.not_after.timestamp() {
        return Err(CertificateError::Expired);
    }
    certificate.extensions().iter().try_for_each(|extension| match extension.parsed_extension() {
        ParsedExtension::ExtendedKeyUsage(usage) if !usage.server_auth => Err(CertificateError::InvalidPurpose),
        ParsedExtension::ExtendedKeyUsage(_)
        | ParsedExtension::BasicConstraints(_)
        | ParsedExtension::KeyUsage(_)
        | ParsedExtension::SubjectAlternativeName(_) => Ok(()),
        ParsedExtension::ParseError { .. } => Err(CertificateError::BadEncoding),
        // Name constraints are not evaluated here, so an authority that has any cannot vouch for a common name.
        ParsedExtension::NameConstraints(_) => Err(CertificateError::UnhandledCriticalExtension),
        _ if extension.critical => Err(CertificateError::UnhandledCriticalExtension),
        _ => Ok(()),
    })
}

/// Returns whether a common name covers `host`. A leading `*` stands for exactly one label of a DNS name.
fn is_name_of(name: &str, host: &ServerName<'_>) -> bool {
    match (name.strip_prefix("*."), host) {
        (Some(parent), ServerName::DnsName(host)) => {
            let host_parent = host.as_ref().split_once('.').map(|(_, parent)| parent);
            !parent.is_empty() && host_parent.is_some_and(|host_parent| host_parent.eq_ignore_ascii_case(parent))
        }
        _ => name.eq_ignore_ascii_case(&host.to_str()),
    }
}
