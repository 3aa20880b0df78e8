//! Builds the HTTP client for an address that the policy names, and builds OAuth token requests.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use reqwest::header::{CONTENT_TYPE, HeaderMap};
use rustls_platform_verifier::BuilderVerifierExt;
use secrecy::{ExposeSecret, SecretString};
use tokio_rustls::rustls::ClientConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use trainstop_core::Policy;
use trainstop_core::policy::{Diagnostic, OutgoingProxy, PlainOrSecret, ServerAddress};
use trainstop_mcp::kept::KeptConnections;
use trainstop_mcp::transfer;
use url::Url;
use url::form_urlencoded::{Serializer, byte_serialize};

use super::files;
use super::secrets::SecretReader;

/// The system's root certificates are read again after this time, so that a later reload sees a change to them.
const SYSTEM_ROOTS_LIFETIME: Duration = Duration::from_secs(1);

/// Builds an HTTP client for an address. If the address has a `ca` file, the client trusts only the certificates in
/// that file, and the file's text is returned with the client.
pub(crate) fn client(
    policy: &Policy,
    address: &ServerAddress,
) -> Result<(reqwest::Client, Option<String>), Diagnostic> {
    client_from(transfer::client_builder(&address.url), policy, address)
}

/// Works like [`client`], for an upstream whose connections are kept between calls. Every request gets `headers`.
pub(crate) fn kept_connections(
    policy: &Policy,
    address: &ServerAddress,
    headers: &HeaderMap,
) -> Result<(KeptConnections, Option<String>), Diagnostic> {
    let mut roots = None;
    let connections = KeptConnections::new(|adapt| {
        let builder = adapt(transfer::client_builder(&address.url).default_headers(headers.clone()));
        let client;
        (client, roots) = client_from(builder, policy, address)?;
        Ok(client)
    })?;
    Ok((connections, roots))
}

/// Works like [`client`], with a builder on which the caller has changed some settings.
pub(crate) fn client_from(
    builder: reqwest::ClientBuilder,
    policy: &Policy,
    ServerAddress { url, ca, key_path: place }: &ServerAddress,
) -> Result<(reqwest::Client, Option<String>), Diagnostic> {
    let builder = with_proxy(builder, policy)?;
    let fault = |place, message, hint| policy.source().diagnose(place, message, hint);
    let Some(file) = ca else {
        let hint = "install the system's certificates, or name a `ca`";
        let unusable = |error| fault(place, format!("TLS cannot be set up: {}", transfer::cause(error)), hint);
        let builder = match (url.scheme() == "https").then(system_tls).flatten() {
            Some(config) => builder.tls_backend_preconfigured(config),
            None => builder,
        };
        return Ok((builder.build().map_err(unusable)?, None));
    };
    let place = &place.at("ca");
    let unusable = |why: String| {
        fault(place, format!("{file} cannot be used: {why}"), "name a PEM file of certificates, relative to the policy")
    };
    let text = files::read_text(&policy.folder().join(file)).map_err(|cause| unusable(cause.to_string()))?;
    let roots =
        reqwest::Certificate::from_pem_bundle(text.as_bytes()).map_err(|error| unusable(transfer::cause(error)))?;
    if roots.is_empty() {
        return Err(unusable("it holds no certificate".to_owned()));
    }
    let client = builder.tls_certs_only(roots).build();
    Ok((client.map_err(|error| unusable(transfer::cause(error)))?, Some(text)))
}

/// Returns the URL of the policy's outgoing proxy, which may hold a password, and the rules for using it.
pub(crate) fn outgoing_proxy(policy: &Policy) -> Result<Option<(Url, &OutgoingProxy)>, Diagnostic> {
    let (Some(proxy), secrets) = (policy.outgoing_proxy(), SecretReader { policy }) else { return Ok(None) };
    let text = match &proxy.url {
        PlainOrSecret::Plain(text) => text.as_str().into(),
        PlainOrSecret::Secret(secret) => secrets.fetch(secret, &proxy.key_path)?,
    };
    let url = Url::parse(text.expose_secret()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let fault = || secrets.error_at(&proxy.key_path, "the proxy is not an http or https URL", "write http://HOST:PORT");
    Ok(Some((url.ok_or_else(fault)?, proxy)))
}

/// Makes a client use the policy's outgoing proxy, if it has one.
pub(crate) fn with_proxy(
    builder: reqwest::ClientBuilder,
    policy: &Policy,
) -> Result<reqwest::ClientBuilder, Diagnostic> {
    let Some((url, rules)) = outgoing_proxy(policy)? else { return Ok(builder) };
    let rules = rules.clone();
    Ok(builder.proxy(reqwest::Proxy::custom(move |target| rules.carries(target).then(|| url.clone()))))
}

/// Returns TLS settings that trust the system's root certificates. A policy can have dozens of upstreams, and reading
/// the certificates for each would take most of the gate's time to start.
fn system_tls() -> Option<ClientConfig> {
    static LAST: Mutex<Option<(Instant, ClientConfig)>> = Mutex::new(None);
    let mut last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
    if last.as_ref().is_none_or(|(read_at, _)| read_at.elapsed() > SYSTEM_ROOTS_LIFETIME) {
        let versions = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
        let verifying = versions.with_safe_default_protocol_versions().ok()?.with_platform_verifier().ok()?;
        let mut config = verifying.with_no_client_auth();
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        *last = Some((Instant::now(), config));
    }
    last.as_ref().map(|(_, config)| config.clone())
}

/// Builds a request to an OAuth token endpoint, with `fields` as its form. `basic` holds the client's id and secret for
/// HTTP Basic authentication, and is `None` if the request does not use that.
pub(crate) fn token_request(
    client: &reqwest::Client,
    url: &Url,
    fields: &[(&str, &str)],
    basic: Option<(&str, &SecretString)>,
) -> reqwest::RequestBuilder {
    let form = Serializer::new(String::new()).extend_pairs(fields).finish();
    let post = client.post(url.clone()).header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form);
    // RFC 6749, section 2.3.1, requires the id and the secret to be form-encoded before they go in the Basic header.
    let encoded = |text: &str| String::from_iter(byte_serialize(text.as_bytes()));
    match basic {
        Some((id, secret)) => post.basic_auth(encoded(id), Some(encoded(secret.expose_secret()))),
        None => post,
    }
}
