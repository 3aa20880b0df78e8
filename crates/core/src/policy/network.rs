//! Compiles the `network` section, which names the proxy for the gate's own requests.

use url::Url;

use super::diagnostic::{Diagnostics, KeyPath};
use super::file::{NetworkFile, PlainOrSecret};
use super::upstream::{is_loopback, parse_http_url};

/// The proxy through which the gate sends its requests.
#[derive(Clone, Debug)]
pub struct OutgoingProxy {
    pub url: PlainOrSecret,
    /// The hosts that are reached without the proxy, in lower case.
    pub direct: Vec<String>,
    pub key_path: KeyPath,
}

impl OutgoingProxy {
    pub(super) fn compile(file: &NetworkFile, diagnostics: &mut Diagnostics<'_>) -> Option<Self> {
        let section = KeyPath::section("network");
        diagnostics.misplaced_keys(
            &section,
            [("direct", file.proxy.is_none() && !file.direct.is_empty())],
            "without `proxy`",
        );
        let (url, key_path) = (file.proxy.clone()?, section.at("proxy"));
        if let PlainOrSecret::Plain(text) = &url {
            parse_http_url(text, &key_path, diagnostics);
        }
        let mut direct = Vec::new();
        for (index, host) in file.direct.iter().enumerate() {
            match url::Host::parse(host.trim_start_matches("*.").trim_start_matches('.')) {
                Ok(host) if !host.to_string().contains('*') => direct.push(host.to_string()),
                _ => {
                    let hint = "write a name such as corp.example, or one address";
                    diagnostics.error(&section.at("direct").at(index), format!("{host:?} is not a host"), hint);
                }
            }
        }
        Some(Self { url, direct, key_path })
    }

    /// Returns whether a request to this URL goes through the proxy.
    pub fn carries(&self, url: &Url) -> bool {
        let host = url.host_str().unwrap_or_default();
        let is_named =
            |name: &String| host.strip_suffix(name).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
        !is_loopback(url) && !self.direct.iter().any(is_named)
    }
}
