//! Checks the head of a sandboxed program's request, and puts it in the one form that is checked, shown and sent.

use std::collections::BTreeMap;

use url::Url;

use crate::model::traffic::ProxiedBody;
use crate::policy::request::is_http_token;
use crate::policy::{CREDENTIAL_PLACEHOLDER, Policy};
use crate::values::method_override::{MethodOverrideScanner, query_overrides_method};
use crate::values::url_path::could_decode_to;

/// The headers with which a server can be told to act on another method or path than the gate has checked.
const OVERRIDE_HEADERS: [&str; 10] = [
    "x-http-method",
    "x-http-method-override",
    "x-method",
    "x-method-override",
    "x-original-method",
    "x-original-uri",
    "x-original-url",
    "x-override-url",
    "x-rewrite-uri",
    "x-rewrite-url",
];
/// The headers that belong to one connection, or that the gate sets itself.
const OWN_HEADERS: [&str; 12] = [
    "authorization",
    "connection",
    "content-length",
    "expect",
    "forwarded",
    "host",
    "http2-settings",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "x-real-ip",
];
/// The headers that only describe the program or one attempt. They are dropped, so that a request which is sent again
/// is the same call, and joins the action that a reviewer has approved.
const INCIDENTAL_HEADERS: [&str; 11] = [
    "baggage",
    "date",
    "npm-session",
    "sentry-trace",
    "time-zone",
    "traceparent",
    "tracestate",
    "x-correlation-id",
    "x-fetch-attempt",
    "x-request-id",
    "x-retry-count",
];
/// The headers with which a reverse proxy tells its server where a request came from, or which host it was for.
const FORWARDING_HEADERS: [&str; 7] =
    ["cf-connecting-ip", "true-client-ip", "x-client-ip", "x-host", "x-http-host-override", "x-scheme", "x-url-scheme"];
const DROPPED_PREFIXES: [&str; 6] = ["proxy-", "sec-fetch-", "x-envoy-", "x-forwarded-", "x-original-", "x-stainless-"];
/// The fault of a request that has a field which overrides its method.
pub(super) const METHOD_OVERRIDE_FAULT: &str = "its `_method` field asks the server to use another method";

/// The head of a request, as the sandbox received it from a program.
#[derive(Clone, Debug)]
pub struct RawRequest {
    pub method: String,
    /// The whole URL. Its host and port are those that the program connected to, whatever its `Host` header says.
    pub url: String,
    pub headers: Vec<(String, Vec<u8>)>,
    /// A clause that says why the sandbox found the request unusable, if it did.
    pub fault: Option<String>,
}

/// A request in its normal form.
#[derive(Clone, Debug)]
pub struct ProxiedRequest {
    /// The method, in upper case.
    pub method: String,
    /// The URL. Its path has no dot segments, no repeated slashes and no needless escapes.
    pub url: Url,
    /// The headers that will be sent, by their names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: ProxiedBody,
}

impl RawRequest {
    /// Returns the length of the body, if the program has declared one.
    pub fn declared_length(&self) -> Option<u64> {
        let (_, value) = self.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("content-length"))?;
        str::from_utf8(value).ok()?.parse().ok()
    }
}

impl ProxiedRequest {
    /// Returns the request with an empty body, or a clause that says why the gate will not send it.
    pub fn parse(policy: &Policy, raw: &RawRequest) -> Result<Self, String> {
        if let Some(fault) = &raw.fault {
            return Err(fault.clone());
        }
        let method = raw.method.to_ascii_uppercase();
        if !is_http_token(&method) || method == "CONNECT" {
            return Err("its method is not one that the gate can send on".to_owned());
        }
        let url = normal_url(&raw.url)?;
        let headers = headers_to_send(policy, raw, &url)?;
        if url.query().is_some_and(query_overrides_method) {
            return Err(METHOD_OVERRIDE_FAULT.to_owned());
        }
        Ok(Self { method, url, headers, body: ProxiedBody::Text(String::new()) })
    }

    /// Returns the request's media type, in lower case and without parameters. It is empty if none is declared.
    pub fn media_type(&self) -> String {
        let declared = self.headers.get("content-type").and_then(|value| value.split(';').next());
        declared.unwrap_or_default().trim().to_ascii_lowercase()
    }

    /// Starts the search of this request's body for a field that overrides its method.
    pub fn override_scanner(&self) -> MethodOverrideScanner {
        MethodOverrideScanner::new(&self.method, self.headers.get("content-type").map_or("", String::as_str))
    }
}

fn normal_url(text: &str) -> Result<Url, String> {
    let mut url = Url::parse(text).map_err(|error| format!("its URL is not valid ({error})"))?;
    if !["http", "https"].contains(&url.scheme()) || !url.username().is_empty() || url.password().is_some() {
        return Err("its URL is not a plain http or https URL".to_owned());
    }
    let segments = Vec::from_iter(url.path().split('/').filter(|it| !it.is_empty()).map(without_needless_escapes));
    let end = if url.path().ends_with('/') && !segments.is_empty() { "/" } else { "" };
    let path = format!("/{}{end}", segments.join("/"));
    if could_decode_to(&path, |text| text.split(['/', '\\', ';']).any(|segment| segment == "..")) {
        return Err("its path hides a `..`, which a server could follow to another place".to_owned());
    }
    url.set_path(&path);
    url.set_fragment(None);
    Ok(url)
}

/// Decodes the escapes of letters, digits and `-._~`, which mean the same escaped or not (RFC 3986, section 6.2.2).
fn without_needless_escapes(segment: &str) -> String {
    let mut pieces = segment.split('%');
    let mut normal = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let escaped = piece.split_at_checked(2).and_then(|(digits, rest)| {
            let [byte] = <[u8; 1]>::try_from(hex::decode(digits).ok()?).ok()?;
            Some((byte, rest))
        });
        match escaped {
            Some((byte, rest)) if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) => {
                normal.push(byte.into());
                normal.push_str(rest);
            }
            Some((byte, rest)) => normal.push_str(&format!("%{byte:02X}{rest}")),
            // A stray percent sign is escaped, so that it cannot join the characters after it into a new escape.
            None => normal.push_str(&format!("%25{piece}")),
        }
    }
    normal
}

fn headers_to_send(policy: &Policy, raw: &RawRequest, url: &Url) -> Result<BTreeMap<String, String>, String> {
    let mut headers = BTreeMap::<String, String>::new();
    for (name, value) in &raw.headers {
        let name = name.to_ascii_lowercase();
        let is_one_line = |text: &&str| !text.contains(|next: char| next.is_control() && next != '\t');
        let value = str::from_utf8(value).ok().filter(is_one_line).filter(|_| is_http_token(&name));
        let value = value.ok_or_else(|| format!("its header `{name}` is not one line of text"))?.trim();
        match headers.get_mut(&name) {
            Some(_) if ["host", "content-type"].contains(&name.as_str()) => {
                return Err(format!("it has more than one `{name}` header"));
            }
            Some(earlier) => earlier.extend([if name == "cookie" { "; " } else { ", " }, value]),
            None => drop(headers.insert(name, value.to_owned())),
        }
    }

    if headers.get("host").is_some_and(|host| !is_host_of(host, url)) {
        return Err("its `Host` header names another host than the one that it was sent to".to_owned());
    }
    // curl offers HTTP/2 with every plain HTTP request, and carries on if the offer is ignored.
    if headers.remove("upgrade").is_some_and(|protocol| protocol != "h2c") {
        return Err("it asks to switch to another protocol, which the gate could not check".to_owned());
    }
    // Servers that pass headers on as CGI variables do not tell `_` from `-`.
    if let Some(name) = headers.keys().find(|name| OVERRIDE_HEADERS.contains(&name.replace('_', "-").as_str())) {
        return Err(format!("its header `{name}` asks the server to use another method or path"));
    }

    let upstream = policy.proxied_upstream_of(url).and_then(|upstream| policy.upstreams().get(upstream.name));
    let names = upstream.and_then(|upstream| upstream.credential.as_ref()).map(|it| it.names()).unwrap_or_default();
    let credentials = Vec::from_iter(names.into_iter().filter_map(|name| policy.credentials().get(name)));
    headers.retain(|name, value| {
        let name = name.replace('_', "-");
        let is_dropped = OWN_HEADERS.contains(&name.as_str())
            || INCIDENTAL_HEADERS.contains(&name.as_str())
            || FORWARDING_HEADERS.contains(&name.as_str())
            || DROPPED_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        let is_credential = value.contains(CREDENTIAL_PLACEHOLDER)
            || credentials.iter().any(|credential| credential.header.replace('_', "-") == name);
        !is_dropped && !is_credential
    });
    Ok(headers)
}

fn is_host_of(host: &str, url: &Url) -> bool {
    !host.contains(['/', '\\', '?', '#', '@'])
        && Url::parse(&format!("{}://{host}", url.scheme())).is_ok_and(|named| named.origin() == url.origin())
}
