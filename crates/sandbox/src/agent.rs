//! Builds the command and the environment of an agent that `trainstop sandbox` starts.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use secrecy::{ExposeSecret, SecretString};
use trainstop_core::policy::CREDENTIAL_PLACEHOLDER;
use trainstop_mcp::client::LaunchSpec;

use crate::environment::inherited_variables;
use crate::paths::PROGRAM;
use crate::plan::SandboxPlan;
use crate::{git, trust};

/// The only variables that an agent inherits from the user's own environment.
const AGENT_INHERITS: [&str; 7] = ["PATH", "HOME", "TERM", "COLORTERM", "LANG", "LC_ALL", "TZ"];

/// Returns the agent's command, with an environment that holds its token, the gate's address, and what programs need to
/// work through the proxy. The `policy_variables`, which the policy gives the agent, override the last of those.
pub fn agent_launch(
    command: &[OsString],
    plan: &SandboxPlan,
    token: &SecretString,
    policy_variables: Vec<(OsString, OsString)>,
) -> LaunchSpec {
    let mut env = inherited_variables(&AGENT_INHERITS);
    env.extend(trust::variables().chain(git::variables(&plan.upstreams)));
    let placeholders = plan.upstreams.iter().flat_map(|upstream| &upstream.env);
    env.extend(placeholders.map(|name| (name.into(), CREDENTIAL_PLACEHOLDER.into())));
    env.extend(policy_variables);
    // The `trainstop` program goes first on the PATH, so that `trainstop mcp` works inside.
    let mut path = OsString::from(Path::new(PROGRAM).with_file_name("").components().as_path());
    path.extend([
        OsStr::new(":"),
        env.iter().rfind(|(name, _)| name == "PATH").map_or(OsStr::new("/usr/bin:/bin"), |(_, path)| path),
    ]);
    let own =
        [("PATH", path), ("TRAINSTOP_URL", plan.proxy_url().into()), ("TRAINSTOP_TOKEN", token.expose_secret().into())];
    env.extend(own.map(|(name, value)| (name.into(), value)));
    let program = command.first().cloned().unwrap_or_default().into();
    let args = command.iter().skip(1).cloned().collect();
    LaunchSpec { program, args, env, folder: plan.folder.clone() }
}
