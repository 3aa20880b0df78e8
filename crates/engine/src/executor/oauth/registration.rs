//! Chooses the client as which the gate signs in: the one that the policy names, or else the URL of the gate's client ID
//! metadata document, or else one that the gate registers (RFC 7591).

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use reqwest::header::{ACCEPT, CONTENT_TYPE};
use serde::Deserialize;
use serde_json::{Value, json};
use trainstop_core::Policy;
use trainstop_core::policy::is_loopback;
use trainstop_core::state::upstream_sign_in::OAuthClient;
use url::Url;

use super::discovery::DiscoveredServer;
use super::fetcher::{OAuthFetcher, reach_of};
use super::{SignInFlow, quoted};

/// The path at the gate to which a user's browser returns.
pub const CALLBACK_PATH: &str = "/upstreams/callback";
pub const DOCUMENT_PATH: &str = "/upstreams/client.json";
/// The usual port and the path at which `trainstop login` waits for the browser.
pub const LOGIN_PORT: u16 = 7412;
pub const LOGIN_PATH: &str = "/callback";
/// How long a registered client is used for new sign-ins. A server that has forgotten a client tells only the browser,
/// so the gate cannot rely on one for long.
const REUSE_TIME: Duration = Duration::from_secs(60 * 60);
const ADVICE: &str = "register a client with it yourself, and give that as the credential's `client_id`";
const BASIC: &str = "client_secret_basic";
const POST: &str = "client_secret_post";

/// The latest client that a flow has registered, so that many users' sign-ins share one registration.
#[derive(Default)]
pub(super) struct RegisteredClients {
    latest: Mutex<Option<ClientRegistration>>,
}

struct ClientRegistration {
    /// The issuer, and what it was asked to register.
    request: (String, Value),
    client: OAuthClient,
    made_at: Instant,
}

#[derive(Deserialize)]
struct RegistrationAnswer {
    client_id: String,
    client_secret: Option<String>,
    token_endpoint_auth_method: Option<String>,
}

pub(super) async fn choose_client(
    flow: &SignInFlow,
    found: &DiscoveredServer,
    redirect_url: &Url,
    scopes: &[String],
) -> Result<OAuthClient, String> {
    let fetcher = OAuthFetcher { policy: &flow.policy, upstream: &flow.target.upstream, reach: found.reach };
    let methods = found.server.token_endpoint_auth_methods_supported.as_ref();
    let supports = |method: &&str| methods.is_none_or(|methods| methods.iter().any(|it| it == method));
    if let Some(id) = &flow.target.rules.client_id {
        return Ok(OAuthClient { id: id.clone(), secret: None, uses_basic: supports(&BASIC) });
    }
    if found.server.client_id_metadata_document_supported == Some(true)
        && let Some(id) = served_document_url(fetcher, redirect_url).await
    {
        return Ok(OAuthClient { id: id.into(), secret: None, uses_basic: false });
    }
    let issuer = &found.server.issuer;
    let endpoint = found.server.registration_endpoint.as_ref();
    let endpoint = endpoint.ok_or_else(|| format!("{issuer} takes only clients that it already knows; {ADVICE}"))?;
    let method = ["none", POST, BASIC].into_iter().find(supports).unwrap_or("none");
    let mut metadata = client_metadata(&[redirect_url.as_str()], method);
    metadata.insert("application_type".into(), if is_loopback(redirect_url) { "native" } else { "web" }.into());
    metadata.extend((!scopes.is_empty()).then(|| ("scope".into(), scopes.join(" ").into())));
    let request = (issuer.clone(), Value::Object(metadata));
    if let Some(client) = flow.registered.find(&request) {
        return Ok(client);
    }

    let post = |client: &reqwest::Client| {
        let post = client.post(endpoint.clone()).header(CONTENT_TYPE, "application/json");
        post.header(ACCEPT, "application/json").body(request.1.to_string())
    };
    let (status, body) = fetcher.send(endpoint, post).await?;
    if !status.is_success() {
        let (status, said) = (status.as_u16(), quoted(&String::from_utf8_lossy(&body)));
        return Err(format!("{issuer} refuses to register the gate as a client (HTTP {status}, {said}); {ADVICE}"));
    }
    let answer: RegistrationAnswer =
        serde_json::from_slice(&body).map_err(|_| format!("{issuer} answered the registration with no client id"))?;
    let method = answer.token_endpoint_auth_method.as_deref().unwrap_or(method);
    let secret = answer.client_secret.filter(|secret| method != "none" && !secret.is_empty());
    let client = OAuthClient { id: answer.client_id, secret: secret.map(Into::into), uses_basic: method == BASIC };
    flow.registered.set(Some(ClientRegistration { request, client: client.clone(), made_at: Instant::now() }));
    Ok(client)
}

/// Returns the gate's client ID metadata document. Only a gate with an https `public_url` has one.
pub fn client_document(policy: &Policy) -> Option<Value> {
    let id = document_url(policy)?;
    let redirects = [id.join(CALLBACK_PATH).ok()?.into(), format!("http://127.0.0.1:{LOGIN_PORT}{LOGIN_PATH}")];
    let mut document = client_metadata(&redirects.each_ref().map(String::as_str), "none");
    document.insert("client_id".into(), id.as_str().into());
    Some(document.into())
}

fn document_url(policy: &Policy) -> Option<Url> {
    policy.public_url().filter(|url| url.scheme() == "https")?.join(DOCUMENT_PATH).ok()
}

/// Returns the URL of the gate's document, if the authorization server would find `redirect_url` listed there.
async fn served_document_url(fetcher: OAuthFetcher<'_>, redirect_url: &Url) -> Option<Url> {
    let (url, document) = (document_url(fetcher.policy)?, client_document(fetcher.policy)?);
    if !document.get("redirect_uris")?.as_array()?.contains(&redirect_url.as_str().into()) {
        return None;
    }
    if redirect_url.origin() == url.origin() {
        return Some(url);
    }
    // `trainstop login` also runs while the gate is stopped, and then nobody serves the document.
    let fetcher = OAuthFetcher { reach: reach_of(&url).await, ..fetcher };
    let (_, served) = fetcher.send(&url, |client| client.get(url.clone())).await.ok()?;
    (serde_json::from_slice::<Value>(&served).ok()? == document).then_some(url)
}

fn client_metadata(redirect_urls: &[&str], method: &str) -> serde_json::Map<String, Value> {
    let fields = [
        ("client_name", json!("trainstop")),
        ("redirect_uris", json!(redirect_urls)),
        ("grant_types", json!(["authorization_code", "refresh_token"])),
        ("response_types", json!(["code"])),
        ("token_endpoint_auth_method", json!(method)),
    ];
    fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

impl RegisteredClients {
    pub fn clear(&self) {
        self.set(None);
    }

    fn find(&self, request: &(String, Value)) -> Option<OAuthClient> {
        let latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        let usable = latest.as_ref().filter(|it| it.request == *request && it.made_at.elapsed() < REUSE_TIME);
        usable.map(|registration| registration.client.clone())
    }

    fn set(&self, registration: Option<ClientRegistration>) {
        *self.latest.lock().unwrap_or_else(PoisonError::into_inner) = registration;
    }
}
