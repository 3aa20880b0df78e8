//! Makes the programs in a sandbox trust its certificate authority, as well as the roots that they trusted before.

use std::ffi::OsString;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::paths::{BUNDLE_FILE, OWN_FILES};

/// The files in which Linux distributions keep their trusted roots.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// The variables in which programs look for a file of trusted roots. Most of them replace the program's own roots.
const BUNDLE_VARIABLES: [&str; 13] = [
    // OpenSSL, Go, Ruby, rustls and uv read this one.
    "SSL_CERT_FILE",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
    "CONDA_SSL_VERIFY",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "HTTPLIB2_CA_CERTS",
    "NIX_SSL_CERT_FILE",
    // npm needs only this one. With its own `cafile` setting, it would parse the whole file for every connection.
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
];
const PEM_LINE_BYTES: usize = 48;

pub(crate) fn variables() -> impl Iterator<Item = (OsString, OsString)> {
    BUNDLE_VARIABLES.into_iter().map(|name| (name.into(), Path::new(OWN_FILES).join(BUNDLE_FILE).into()))
}

/// Returns the system's file of trusted roots. Some programs, such as wget with GnuTLS, read no other.
pub(crate) fn system_bundle() -> Option<&'static Path> {
    SYSTEM_BUNDLES.into_iter().map(Path::new).find(|file| file.is_file())
}

/// Returns the authority's certificate, the system's roots, and the roots that the user's `SSL_CERT_FILE` and
/// `SSL_CERT_DIR` name.
pub(crate) fn combined_bundle(authority_pem: &str) -> String {
    let system = system_bundle().and_then(|file| std::fs::read_to_string(file).ok());
    let mut bundle = format!("{authority_pem}{}\n", system.as_deref().unwrap_or_default());
    let has_own_roots = ["SSL_CERT_FILE", "SSL_CERT_DIR"].into_iter().any(|name| std::env::var_os(name).is_some());
    if has_own_roots || system.is_none() {
        // The user's file is parsed and not copied, because it may hold a private key too.
        for certificate in rustls_native_certs::load_native_certs().certs {
            let lines = certificate.chunks(PEM_LINE_BYTES).map(|line| BASE64_STANDARD.encode(line) + "\n");
            let pem = format!("-----BEGIN CERTIFICATE-----\n{}-----END CERTIFICATE-----\n", String::from_iter(lines));
            if !bundle.contains(&pem) {
                bundle += &pem;
            }
        }
    }
    bundle
}
