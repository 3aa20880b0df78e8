//! Parses values of `kind: url` and the links found in text, and matches them against patterns by scheme, host name,
//! port and path.

use std::collections::HashMap;

use url::{Host, Position, Url};

use super::globs::GlobSet;
use super::{Destination, Malformed, Purpose};
use crate::values::url_path::decodings;

const MAX_PATH_BYTES: usize = 16 << 10;

/// Parses a value of `kind: url`. If it starts with a host name and has no scheme, the tool will choose the scheme, so
/// the destination stands for both the `http` and the `https` form.
pub(super) fn parse(text: &str) -> Result<Destination, Malformed> {
    let text = text.trim_matches(' ');
    if !starts_with_host(text) {
        return destination(text, &Url::parse(text).map_err(|_| Malformed)?);
    }
    let secure = format!("https://{text}");
    let mut found = destination(&secure, &Url::parse(&secure).map_err(|_| Malformed)?)?;
    let plain = Url::parse(&format!("http://{text}")).map_err(|_| Malformed)?;
    if let Some(origin) = &mut found.origin {
        origin.other_endpoint = Some(UrlEndpoint::of(&plain));
    }
    Ok(found)
}

/// Parses a URL, and reads one that starts with a host name as `https`.
pub(super) fn normalised(text: &str) -> Option<Url> {
    let text = text.trim_matches(' ');
    if starts_with_host(text) { Url::parse(&format!("https://{text}")) } else { Url::parse(text) }.ok()
}

/// Returns whether `text` starts with a host name and an optional port, as `example.com:8080/faq` does.
///
/// A name needs a dot, unless it is `localhost`, so that `tel:123` and `docs/faq` do not count. It must start with a
/// letter or a digit, so that a command cannot take it for an option. Text with a `..` segment does not count either,
/// because a tool that also opens files could take it for a path out of its folder.
fn starts_with_host(text: &str) -> bool {
    let before_query = text.split(['?', '#']).next().unwrap_or_default();
    let authority = before_query.split('/').next().unwrap_or_default();
    let is_port = |port: &str| !port.is_empty() && port.bytes().all(|byte| byte.is_ascii_digit());
    let host = authority.rsplit_once(':').filter(|(_, port)| is_port(port)).map_or(authority, |(host, _)| host);
    let is_name = host.starts_with(char::is_alphanumeric)
        && host.trim_end_matches('.').contains('.')
        && host.chars().all(|next| !next.is_ascii() || next.is_ascii_alphanumeric() || ".-_".contains(next));
    let is_ipv6 = host.starts_with('[') && host.ends_with(']');
    (is_name || is_ipv6 || host.eq_ignore_ascii_case("localhost")) && !text.split('/').any(|segment| segment == "..")
}

/// Parses a link that was found in text. Unlike [`parse`], this function accepts a link with no host name, such as a
/// `mailto:` link.
pub(super) fn parse_link(link: &str) -> Result<Destination, Malformed> {
    let url = Url::parse(link).map_err(|_| Malformed)?;
    if url.has_host() {
        return destination(link, &url);
    }
    Ok(Destination { origin: Some(UrlOrigin::new(&url, String::new())), ..Destination::new(["/".to_owned()], []) })
}

/// Returns the canonical spelling of a link. It keeps the query and the fragment, because they can carry data. It drops
/// `http://`, `https://` and a trailing slash, because people seldom type those.
pub(super) fn canonical_spelling(link: &str) -> Result<String, Malformed> {
    let url = normalised(link).ok_or(Malformed)?;
    let Some(host) = host_of(&url) else { return Ok(url.into()) };
    let scheme = if ["http", "https"].contains(&url.scheme()) { "" } else { &url[..Position::BeforeUsername] };
    let (port, path) = (&url[Position::AfterHost..Position::BeforePath], url.path());
    Ok([scheme, &host, port, path.strip_suffix('/').unwrap_or(path), &url[Position::AfterPath..]].concat())
}

/// Returns the other paths that a lenient server might treat as `path`. Only a list that forbids needs them, so they
/// are computed on demand.
pub(super) fn lookalike_paths(path: &str) -> impl Iterator<Item = String> {
    let folder = decoded(path).to_lowercase().trim_end_matches('/').to_owned();
    // Include each round of decoding with its dot segments intact, since some servers do not remove them.
    decodings(path).skip(1).map(|stage| stage.to_lowercase()).chain([[&folder, "/"].concat(), folder])
}

/// The scheme, host name and port of a URL.
#[derive(Debug)]
pub(super) struct UrlOrigin {
    /// The host name. It is empty for a link such as `mailto:`, which only the pattern `*` matches.
    host: String,
    endpoint: UrlEndpoint,
    /// The `http` form of a URL that was written with no scheme. `endpoint` is then its `https` form.
    other_endpoint: Option<UrlEndpoint>,
}

/// The scheme and port with which a client would reach a host.
#[derive(Debug)]
struct UrlEndpoint {
    scheme: String,
    /// The port, or `None` if the URL uses its scheme's default port.
    port: Option<u16>,
    /// The port that a client would connect to, including a default port.
    effective_port: Option<u16>,
}

impl UrlOrigin {
    /// Returns the policy pattern that matches exactly `path` at this origin, and nothing below it.
    pub fn pattern(&self, path: &str) -> String {
        let port = self.endpoints().find_map(|it| it.port).map(|port| format!(":{port}")).unwrap_or_default();
        match self.other_endpoint {
            Some(_) => format!("{}{port}{path}", self.host),
            None => format!("{}://{}{port}{path}", self.endpoint.scheme, self.host),
        }
    }

    fn new(url: &Url, host: String) -> Self {
        Self { host, endpoint: UrlEndpoint::of(url), other_endpoint: None }
    }

    fn endpoints(&self) -> impl Iterator<Item = &UrlEndpoint> {
        [&self.endpoint].into_iter().chain(&self.other_endpoint)
    }
}

impl UrlEndpoint {
    fn of(url: &Url) -> Self {
        Self { scheme: url.scheme().to_owned(), port: url.port(), effective_port: url.port_or_known_default() }
    }
}

/// The URL patterns of one list.
#[derive(Debug, Default)]
pub(super) struct SitePatterns {
    /// The globs for the paths, by host name. The key `example.com` is for that name itself, `.example.com` is for its
    /// subdomains, and `*` is for every name.
    by_host: HashMap<String, Vec<(SchemesAndPorts, GlobSet)>>,
    is_forbidding: bool,
}

impl SitePatterns {
    /// Adds a pattern such as `*.example.com` or `https://example.com/v1/*`. Returns `None` if the pattern is invalid.
    pub fn add(&mut self, pattern: &str, purpose: Purpose) -> Option<()> {
        let (scheme, rest) = pattern
            .split_once("://")
            .map_or((None, pattern), |(scheme, rest)| (Some(scheme.to_ascii_lowercase()), rest));
        let (authority, path) = rest.find('/').map_or((rest, "/*"), |slash| rest.split_at(slash));
        // Parse the pattern under a made-up scheme that has no default port, so that the parser keeps an explicit
        // `:443`.
        let url = Url::parse(&format!("pattern://{}{path}", authority.strip_prefix("*.").unwrap_or(authority))).ok()?;
        let host = match host_of(&url)? {
            host if host == "*" => host,
            host if host
                .contains(|character: char| !character.is_ascii_alphanumeric() && !".-_[]:".contains(character)) =>
            {
                return None;
            }
            host => {
                if authority.starts_with("*.") {
                    format!(".{host}")
                } else {
                    host
                }
            }
        };
        let is_scheme = |scheme: &String| Url::parse(&format!("{scheme}://a")).is_ok();
        if pattern.contains(['@', '?', '#', '\\', ' ']) || !scheme.iter().all(is_scheme) {
            return None;
        }
        let reach = match purpose {
            Purpose::Permit => SchemesAndPorts::Only { scheme, port: url.port() },
            Purpose::Forbid => SchemesAndPorts::Every { port: url.port() },
        };
        self.is_forbidding = purpose == Purpose::Forbid;
        let sites = self.by_host.entry(host).or_default();
        if !sites.iter().any(|(known, _)| *known == reach) {
            sites.push((reach.clone(), GlobSet::default()));
        }
        let (_, paths) = sites.iter_mut().find(|(known, _)| *known == reach)?;
        let decoded = decoded(url.path());
        paths.add_starred(url.path())?;
        if purpose == Purpose::Permit {
            return paths.add_starred(&decoded);
        }
        // A pattern that forbids a path also forbids every path below it.
        paths.add_starred(&decoded.to_lowercase())?;
        paths.add_starred(&format!("{}/*", decoded.to_lowercase().trim_end_matches('/')))
    }

    /// Returns whether the list matches a URL. If the URL has no scheme, a list that permits must match both of its
    /// forms, and a list that forbids need match only one.
    pub fn contains(&self, origin: &UrlOrigin, path: &str) -> bool {
        let matches = |endpoint| {
            let parents = origin.host.match_indices('.').filter_map(|(dot, _)| origin.host.get(dot..));
            let hosts = [origin.host.as_str(), "*"].into_iter().chain(parents);
            let mut sites = hosts.filter_map(|host| self.by_host.get(host)).flatten();
            sites.any(|(reach, paths)| reach.covers(endpoint) && paths.matches(path))
        };
        if self.is_forbidding { origin.endpoints().any(matches) } else { origin.endpoints().all(matches) }
    }
}

/// The schemes and ports that a pattern covers.
#[derive(Clone, Debug, PartialEq)]
enum SchemesAndPorts {
    /// The pattern permits one scheme and one port. With no scheme it covers http and https, and with no port it covers
    /// the scheme's default port.
    Only { scheme: Option<String>, port: Option<u16> },
    /// The pattern forbids every scheme. With no port, it also covers every port.
    Every { port: Option<u16> },
}

impl SchemesAndPorts {
    fn covers(&self, endpoint: &UrlEndpoint) -> bool {
        match self {
            Self::Only { scheme, port } => {
                let has_scheme = scheme
                    .as_ref()
                    .map_or(["http", "https"].contains(&endpoint.scheme.as_str()), |scheme| *scheme == endpoint.scheme);
                has_scheme && if port.is_some() { *port == endpoint.effective_port } else { endpoint.port.is_none() }
            }
            Self::Every { port } => port.is_none() || *port == endpoint.effective_port,
        }
    }
}

fn destination(text: &str, url: &Url) -> Result<Destination, Malformed> {
    let authority = authority(text).ok_or(Malformed)?;
    // Refuse an empty host name, a user name, a backslash and a control character. Browsers repair each of these, and
    // other clients interpret them differently.
    let is_ambiguous = authority.is_empty()
        || authority.contains('@')
        || text.contains(|next: char| next == '\\' || next.is_control());
    let after_host = text.split_once("//").and_then(|(_, rest)| rest.strip_prefix(authority)).ok_or(Malformed)?;
    let written = after_host.split(['?', '#']).next().unwrap_or_default();
    if is_ambiguous || url.path().len().max(written.len()) > MAX_PATH_BYTES {
        return Err(Malformed);
    }
    let path = if url.path().is_empty() { "/" } else { url.path() };
    // Also check the path as it was written, since a client may send it unchanged. A server that merges slashes reads
    // `/a//../b` as `/b`, while the URL parser reads it as `/a/b`.
    let sent = [path].into_iter().chain((written != path).then_some(written));
    let is_odd = |path: &&str| path.contains(['%', ';']) || path.contains("//");
    let interpretations = [path.to_owned()].into_iter().chain(sent.filter(is_odd).map(decoded));
    Ok(Destination {
        origin: Some(UrlOrigin::new(url, host_of(url).ok_or(Malformed)?)),
        ..Destination::new(interpretations, [])
    })
}

/// Returns the text between `scheme://` and the path, exactly as it was written.
pub(super) fn authority(text: &str) -> Option<&str> {
    text.split_once(':')?.1.strip_prefix("//")?.split(['/', '?', '#']).next()
}

/// Returns the URL's host in canonical form, for any scheme. A name becomes lower-case punycode with no trailing dot,
/// and an IP address gets its usual notation.
pub(super) fn host_of(url: &Url) -> Option<String> {
    const MAX_HOST_BYTES: usize = 255;
    let host = if url.is_special() { url.host()?.to_owned() } else { Host::parse(url.host_str()?).ok()? };
    let host = match host {
        Host::Domain(mut name) => {
            name.truncate(name.trim_end_matches('.').len());
            name
        }
        Host::Ipv6(address) => address.to_ipv4_mapped().map_or(format!("[{address}]"), |address| address.to_string()),
        Host::Ipv4(address) => address.to_string(),
    };
    Some(host).filter(|host| (1..=MAX_HOST_BYTES).contains(&host.len()) && !host.starts_with('.'))
}

/// Returns the path as a lenient server would understand it: percent-decoded, and with `;parameters`, empty segments
/// and dot segments removed.
fn decoded(path: &str) -> String {
    let path = decodings(path).last().unwrap_or_default();
    let mut segments = Vec::new();
    for segment in path.split(['/', '\\']).filter_map(|segment| segment.split(';').next()) {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    format!("/{}{}", segments.join("/"), if path.ends_with('/') && !segments.is_empty() { "/" } else { "" })
}
