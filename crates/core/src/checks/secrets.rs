//! The `secrets` check: a call that contains a private key, or the token of a well-known service, needs a reviewer.
//!
//! This check needs no labels, and applies to every tool. The `provenance` check looks for the secrets that a policy
//! has labelled in a tool's results.

use std::borrow::Cow;

use serde_json::Value;

use super::Objection;
use super::proxy::secret_in_content;
use super::searched_texts::texts_of;
use crate::model::call::Call;
use crate::model::finding::Finding;
use crate::model::status::Reason;
use crate::policy::Tool;
use crate::values::secrets::{find_secret, has_secret_prefix};

pub(super) const NAME: &str = "secrets";

/// Returns a hold if an argument contains a secret. A call with no secret gets no finding from this check.
pub(super) fn finding(tool: &Tool, call: &Call, arguments: &Value) -> Option<Finding> {
    if let Some((name, secret)) = secret_in_content(tool, arguments)
        && !tool.allowed_secrets.pointers_in(arguments).contains(&format!("/{name}"))
    {
        return Some(hold(name, &secret));
    }
    // Nearly every call ends here, after one pass over its JSON. Percent-encoding can hide a prefix from that pass, and
    // so can the escapes in the JSON body of a proxied request.
    let json = call.arguments.as_str();
    let may_be_encoded =
        json.contains('%') || json.contains("PRIVATE+KEY") || call.is_proxied() && json.contains("\\u");
    if !has_secret_prefix(json) && !may_be_encoded {
        return None;
    }
    let arguments = without_allowed_secrets(tool, arguments);
    let (name, secret) = arguments.as_object()?.iter().find_map(|(name, value)| {
        Some((name, texts_of(Some(name), value).iter().find_map(|text| find_secret(text))?))
    })?;
    // The agent chooses the names of some arguments, and a message must not repeat a secret.
    let name = if find_secret(name).is_some() { "(a name)" } else { name };
    Some(hold(name, secret))
}

fn hold(name: &str, secret: &str) -> Finding {
    let message = format!("`{name:.200}` contains {secret}, so a reviewer must approve the call.");
    Finding::new(NAME, Err(Objection::hold(Reason::SecretInArgument, message).about(name)))
}

/// Returns the arguments, with null in place of each value for which the policy says `allow_secrets: true`.
fn without_allowed_secrets<'a>(tool: &Tool, arguments: &'a Value) -> Cow<'a, Value> {
    let mut rest = Cow::Borrowed(arguments);
    let mut pointers = tool.allowed_secrets.pointers_in(arguments);
    // The `json` of a proxied request is its `body` again, parsed.
    if tool.proxy_route().is_some() && pointers.iter().any(|pointer| pointer == "/body") {
        pointers.push("/json".to_owned());
    }
    for pointer in pointers {
        if let Some(value) = rest.to_mut().pointer_mut(&pointer) {
            *value = Value::Null;
        }
    }
    rest
}
