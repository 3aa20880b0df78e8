//! The policy file as it is written. Any key that is not here is an error.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde_json::Value;

use super::tool::Execute;
use crate::status::Risk;

/// Keys that are set aside for features that this version lacks. They get a plainer error than a misspelling.
pub(super) const NOT_YET_SUPPORTED: &[&str] = &[
    "arguments",
    "audience",
    "budgets",
    "command",
    "cost",
    "credential",
    "credentials",
    "deduplicates_for_seconds",
    "http",
    "identity",
    "notify",
    "reconcile",
    "request",
    "result",
    "review",
    "rollback",
    "rules",
    "tls",
    "unlisted",
    "verify",
    "webhook",
    "workflow",
    "workflows",
];

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PolicyFile {
    pub version: u32,
    #[serde(default, deserialize_with = "or_empty")]
    pub include: Vec<String>,
    #[serde(default, deserialize_with = "or_empty")]
    pub defaults: DefaultsFile,
    pub public_url: Option<String>,
    #[serde(default, deserialize_with = "or_empty")]
    pub limits: Limits,
    #[serde(default, deserialize_with = "or_empty")]
    pub agents: BTreeMap<String, AgentFile>,
    #[serde(default, deserialize_with = "or_empty")]
    pub hosts: BTreeMap<String, super::Host>,
    #[serde(default, deserialize_with = "or_empty")]
    pub people: BTreeMap<String, super::Person>,
    #[serde(default, deserialize_with = "or_empty")]
    pub upstreams: BTreeMap<String, UpstreamFile>,
    #[serde(default, deserialize_with = "or_empty")]
    pub tools: BTreeMap<String, ToolFile>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct DefaultsFile {
    pub upstream: Option<String>,
    pub approval: ApprovalFile,
    pub audit: AuditFile,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub request_bytes: usize,
    pub json_depth: usize,
    pub result_bytes: usize,
    pub waiting_per_run: usize,
    /// For a tool with no `execution.timeout_seconds`.
    pub tool_timeout_seconds: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            request_bytes: 4 << 20,
            json_depth: 64,
            result_bytes: 16 << 20,
            waiting_per_run: 100,
            tool_timeout_seconds: 60,
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AgentFile {
    pub token: Option<SecretRef>,
    pub environment: Option<String>,
    pub tools: Vec<String>,
    pub hold_seconds: Option<u32>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct UpstreamFile {
    pub mcp: McpFile,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct McpFile {
    pub url: Option<String>,
    pub command: Option<Vec<String>>,
    #[serde(default)]
    pub env: BTreeMap<String, Setting>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ToolFile {
    /// The tool's name, in an included file.
    pub tool: Option<String>,
    pub name: Option<String>,
    pub upstream: Option<String>,
    pub owner: Option<String>,
    pub risk: Risk,
    pub title: Option<String>,
    pub resource: Option<String>,
    pub schema: Option<Value>,
    #[serde(default)]
    pub promoted_by: Vec<String>,
    #[serde(default)]
    pub scope: ScopeFile,
    #[serde(default)]
    pub approval: ApprovalFile,
    #[serde(default)]
    pub execution: ExecutionFile,
    #[serde(default)]
    pub audit: AuditFile,
    #[serde(default)]
    pub failure: FailureFile,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ScopeFile {
    pub environments: Option<Vec<String>>,
    pub resources: Option<Vec<String>>,
    pub allowed_fields: Option<Vec<String>>,
    pub tenant: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ApprovalFile {
    pub required: Option<bool>,
    pub reviewer_role: Option<String>,
    pub quorum: Option<u32>,
    pub ttl_seconds: Option<u32>,
    pub separation_of_duties: Option<bool>,
    pub execute: Option<Execute>,
    pub fresh_auth_seconds: Option<u32>,
    pub bind: Option<Restated>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ExecutionFile {
    pub timeout_seconds: Option<u32>,
    pub repeat_seconds: Option<u32>,
    pub credential_scope: Option<String>,
    pub idempotency_key: Option<String>,
    pub receipt_required: Option<bool>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AuditFile {
    pub show: Option<Vec<String>>,
    pub redact: Option<Restated>,
    pub retain_days: Option<u32>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct FailureFile {
    pub reject_is_terminal: Option<bool>,
    pub expire_is_terminal: Option<bool>,
    pub retry_requires_new_proposal: Option<bool>,
}

/// A checklist's list of names, or `true`. It restates what always holds.
pub(super) type Restated = Value;

/// Where a secret is kept. The policy never holds one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SecretRef {
    Env(String),
    /// Relative to the policy file.
    File(String),
}

/// A value that is written out, or kept as a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Setting {
    Plain(String),
    Secret(SecretRef),
}

const SECRET_FORMS: &str = "write { env: VARIABLE } or { file: PATH }";

impl<'de> Deserialize<'de> for SecretRef {
    fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match deserializer.deserialize_any(SettingVisitor { is_secret: true })? {
            Setting::Secret(secret) => Ok(secret),
            Setting::Plain(_) => Err(de::Error::custom(SECRET_FORMS)),
        }
    }
}

impl<'de> Deserialize<'de> for Setting {
    fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(SettingVisitor { is_secret: false })
    }
}

struct SettingVisitor {
    is_secret: bool,
}

impl<'de> Visitor<'de> for SettingVisitor {
    type Value = Setting;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_secret { "{ env: VARIABLE } or { file: PATH }" } else { "text in quotes" })
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Setting, E> {
        if self.is_secret {
            return Err(E::custom(format!("a secret may not be written in the policy\n{SECRET_FORMS}")));
        }
        Ok(Setting::Plain(text.to_owned()))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Setting, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> Result<Setting, E> {
        self.visit_str(&flag.to_string())
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Setting, A::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Forms {
            env: Option<String>,
            file: Option<String>,
        }
        match Forms::deserialize(MapAccessDeserializer::new(map))? {
            Forms { env: Some(name), file: None } => Ok(Setting::Secret(SecretRef::Env(name))),
            Forms { env: None, file: Some(path) } => Ok(Setting::Secret(SecretRef::File(path))),
            _ => Err(de::Error::custom(format!("a secret is kept in exactly one place\n{SECRET_FORMS}"))),
        }
    }
}

/// A section with nothing under it, as when its entries are commented out, is an empty one.
fn or_empty<'de, D: de::Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}
