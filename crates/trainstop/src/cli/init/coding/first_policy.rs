//! Opens the policy of the user's gate for editing, and starts it from a template if there is none.

use anyhow::Result;
use serde_json::json;

use crate::cli::init::policy_draft::PolicyDraft;
use crate::cli::init::policy_text::RETENTION;
use crate::console::user_gate::UserGate;
use crate::policy_edit::flow::yaml_flow;

const TEMPLATE: &str = include_str!("policy.yaml");
/// The lines that take the place of the sandbox where none works.
const UNCONFINED_COMMANDS: &str = r#"        # No sandbox works on this machine, so every command waits for you, except these. Add a command only if it
        # can neither run the project's code, which the agent can edit, nor be given a path outside the project.
        allow: ["date !*", "false !*", "pwd !*", "sleep <n> !*", "true !*", "uname !*", "uname -a !*", "whoami !*"]
"#;

/// Reads the gate's policy, or starts a new one if it has none.
pub fn open(gate: &UserGate, has_sandbox: bool) -> Result<PolicyDraft> {
    if gate.config.exists() {
        return PolicyDraft::read(&gate.config);
    }
    let tokens = glob::Pattern::escape(&gate.state.join("tokens").to_string_lossy());
    let text = TEMPLATE
        .replace("@RETENTION@", RETENTION)
        .replace("@UNCONFINED@\n", if has_sandbox { "" } else { UNCONFINED_COMMANDS })
        .replace("@TOKENS@", &yaml_flow(&json!(tokens)));
    PolicyDraft::start(&gate.config, text)
}
