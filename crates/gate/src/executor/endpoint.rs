//! From an upstream's entry in the policy to something that can be connected to.

use std::ffi::OsString;

use secrecy::ExposeSecret;
use trainstop_core::policy::{Diagnostic, Place, Setting, UpstreamConfig};
use trainstop_mcp::client::{Endpoint, Launch};

use super::scrub::Scrubber;
use crate::secrets::Secrets;

/// All that a child gets of the gate's own environment.
const INHERITED: [&str; 2] = ["PATH", "HOME"];

pub(super) struct Target {
    pub endpoint: Endpoint,
    pub max_bytes: usize,
    /// The secrets in a child's environment, which it might repeat.
    pub scrubber: Scrubber,
}

pub(super) fn resolve(name: &str, config: &UpstreamConfig, secrets: &Secrets<'_>) -> Result<Target, Diagnostic> {
    let mut scrubber = Scrubber::default();
    let endpoint = match config {
        UpstreamConfig::McpUrl(url) => Endpoint::Url(url.clone()),
        UpstreamConfig::McpCommand { program, args, env: named } => {
            let mut env: Vec<(OsString, OsString)> =
                INHERITED.iter().filter_map(|key| Some((key.into(), std::env::var_os(key)?))).collect();
            for (key, setting) in named {
                match setting {
                    Setting::Plain(value) => env.push((key.into(), value.into())),
                    Setting::Secret(secret) => {
                        let value =
                            secrets.fetch(secret, &Place::section("upstreams").at(name).at("mcp").at("env").at(key))?;
                        env.push((key.into(), value.expose_secret().into()));
                        scrubber.add(&value);
                    }
                }
            }
            // A bare name is looked up on the PATH, as a shell would.
            let program = if program.contains('/') { secrets.policy.folder().join(program) } else { program.into() };
            Endpoint::Command(Launch { program, args: args.clone(), env, folder: secrets.policy.folder().to_owned() })
        }
    };
    Ok(Target { endpoint, max_bytes: secrets.policy.limits().result_bytes, scrubber })
}
