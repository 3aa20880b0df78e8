//! Reads one server's entry in a client's config into a single form, whichever client's keys it uses.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use trainstop_core::policy::Limits;

use super::clients::ClientApp;
use super::disabled::is_switch;

/// The longest timeout that a policy can have.
const MAX_TIMEOUT_SECONDS: f64 = 86_400.0;
/// Clients disagree on the unit of `timeout`. If the client is not known, a larger number is taken for milliseconds.
const MAX_TIMEOUT_IN_SECONDS: f64 = 3600.0;
/// The headers that belong to the protocol, and that the gate sets itself, as it does those that start with `mcp-`.
const PROTOCOL_HEADERS: &[&str] = &["accept", "connection", "content-length", "content-type", "host"];

/// How to start a server or connect to it. The client's variables have not been replaced yet.
pub struct ServerEntry {
    pub target: EntryTarget,
    pub timeout_seconds: Option<u32>,
    /// The names of the keys that have no counterpart in a policy.
    pub unused: Vec<String>,
}

pub enum EntryTarget {
    Child(ChildEntry),
    Remote(RemoteEntry),
}

#[derive(Default)]
pub struct ChildEntry {
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub env_file: Option<String>,
    pub cwd: Option<String>,
}

pub struct RemoteEntry {
    pub url: String,
    pub headers: BTreeMap<String, String>,
    pub is_sse: bool,
}

/// The keys of an entry that have not been read yet.
struct UnreadKeys {
    keys: Map<String, Value>,
}

/// A JSON string, number or boolean, converted to the text that a server would receive.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct ScalarText(String);

impl ServerEntry {
    pub fn parse(entry: &Value, app: ClientApp) -> Result<Self> {
        let mut keys = entry.as_object().context("its entry is not an object")?.clone();
        // Earlier versions of Zed nest a command's settings under `command`, and some clients nest all of theirs.
        for nested in ["command", "transport"] {
            if let Some(Value::Object(inner)) = keys.get(nested).cloned() {
                keys.shift_remove(nested);
                keys.extend(
                    inner.into_iter().map(|(key, it)| (if key == "path" { "command".into() } else { key }, it)),
                );
            }
        }
        keys.retain(|key, value| !value.is_null() && !is_switch(key) && key != "source");
        let mut keys = UnreadKeys { keys };
        let (mut unused, kind) = (Vec::new(), keys.take::<String>(&["type", "transport", "transportType"])?);
        let kind = kind.unwrap_or_default().to_lowercase();
        let target = match kind.replace(['-', '_'], "").as_str() {
            "" | "local" | "stdio" if keys.keys.contains_key("command") => EntryTarget::Child(keys.child()?),
            "" | "local" | "stdio" | "http" | "streamablehttp" | "remote" | "sse" => {
                EntryTarget::Remote(keys.remote(kind == "sse", app, &mut unused)?)
            }
            _ => bail!("the gate does not speak its transport, {kind:?}"),
        };
        let timeout_seconds = keys.timeout(app);
        unused.extend(keys.keys.into_iter().filter(|(_, value)| !is_blank(value)).map(|(key, _)| key));
        Ok(Self { target, timeout_seconds, unused })
    }
}

impl UnreadKeys {
    fn child(&mut self) -> Result<ChildEntry> {
        let words = |list: Option<Vec<ScalarText>>| list.into_iter().flatten().map(|ScalarText(word)| word);
        let mut command = match self.keys.get("command") {
            Some(Value::Array(_)) => Vec::from_iter(words(self.take(&["command"])?)),
            _ => Vec::from_iter(self.take::<String>(&["command"])?),
        };
        command.extend(words(self.take(&["args"])?));
        // Cursor takes a whole command line as `command`.
        if let [line] = command.as_slice()
            && line.split_once(' ').is_some_and(|(program, _)| !program.contains(['/', '\\', '$']))
        {
            command = shlex::split(line).context("its `command` has an unclosed quote")?;
        }
        // Codex lists the variables of its own that it passes on, if they are set.
        let passed = self.take::<Vec<Value>>(&["env_vars"])?.unwrap_or_default();
        let passed = passed.iter().filter_map(|item| item.get("name").unwrap_or(item).as_str());
        let mut env = BTreeMap::from_iter(passed.filter_map(|name| Some((name.to_owned(), reference_if_set(name)?))));
        env.extend(self.take_map(&["env", "environment"])?);
        let (env_file, cwd) = (self.take(&["envFile"])?, self.take(&["cwd", "workingDirectory", "working_directory"])?);
        Ok(ChildEntry { command, env, env_file, cwd })
    }

    fn remote(&mut self, is_sse: bool, app: ClientApp, unused: &mut Vec<String>) -> Result<RemoteEntry> {
        let Some(url) = self.take(&["httpUrl", "url", "serverUrl"])? else {
            let why = if app == ClientApp::Zed { ", because an extension of Zed's starts it" } else { "" };
            bail!("it has no `command` and no `url`{why}");
        };
        // Ignoring these keys would connect under another identity than the user configured.
        for key in ["headersHelper", "http_headers_helper", "authProviderType"] {
            if self.keys.get(key).is_some_and(|value| value != "dynamic_discovery") {
                bail!("it sets `{key}`; add it to the policy yourself, with a `command` credential");
            }
        }
        let mut headers = self.take_map(&["headers", "http_headers"])?;
        for (header, variable) in self.take_map(&["env_http_headers"])? {
            match reference_if_set(&variable) {
                Some(reference) => drop(headers.insert(header, reference)),
                None => unused.push(format!("env_http_headers.{header}")),
            }
        }
        if let Some(variable) = self.take::<String>(&["bearer_token_env_var"])? {
            headers.insert("Authorization".to_owned(), format!("Bearer ${{env:{variable}}}"));
        } else if let Some(token) = self.take::<String>(&["bearer_token"])? {
            headers.insert("Authorization".to_owned(), format!("Bearer {token}"));
        }
        let is_the_protocols = |name: &str| PROTOCOL_HEADERS.contains(&name) || name.starts_with("mcp-");
        let own = headers.extract_if(.., |name, _| is_the_protocols(&name.to_lowercase()));
        unused.extend(own.map(|(name, _)| format!("headers.{name}")));
        Ok(RemoteEntry { url, headers, is_sse })
    }

    fn timeout(&mut self, app: ClientApp) -> Option<u32> {
        let mut number = |key: &str| {
            // A timeout in another form stays unread, and so is named to the user.
            let given = self.keys.get(key).and_then(|it| it.as_f64().or_else(|| it.as_str()?.parse().ok()));
            given.filter(|given| *given > 0.0).inspect(|_| drop(self.keys.shift_remove(key)))
        };
        let seconds = match (number("tool_timeout_sec"), number("timeout"), app) {
            (Some(seconds), ..) | (None, Some(seconds), ClientApp::Zed) => seconds,
            (None, None, _) => return None,
            // OpenCode's users set this for listing the tools, so it does not shorten the time for a call.
            (None, Some(given), ClientApp::OpenCode) => {
                (given / 1000.0).max(Limits::default().tool_timeout_seconds.into())
            }
            (None, Some(given), _) if app == ClientApp::Gemini || given > MAX_TIMEOUT_IN_SECONDS => given / 1000.0,
            (None, Some(seconds), _) => seconds,
        };
        Some(seconds.ceil().min(MAX_TIMEOUT_SECONDS) as u32)
    }

    /// Reads the first of these keys that the entry has.
    fn take<T: DeserializeOwned>(&mut self, names: &[&str]) -> Result<Option<T>> {
        let Some((name, value)) = names.iter().find_map(|name| Some((name, self.keys.shift_remove(*name)?))) else {
            return Ok(None);
        };
        // The parser's own error message is not used, because it would quote the value, which may be a secret.
        serde_json::from_value(value).map_err(|_| anyhow!("its `{name}` has the wrong type"))
    }

    /// Reads a map of variables or headers, in which `null` means that one is not set.
    fn take_map(&mut self, names: &[&str]) -> Result<BTreeMap<String, String>> {
        if names.iter().find_map(|name| self.keys.get(*name)).is_some_and(is_blank) {
            return Ok(BTreeMap::new());
        }
        let map = self.take::<BTreeMap<String, Option<ScalarText>>>(names)?.unwrap_or_default();
        Ok(map.into_iter().filter_map(|(name, value)| Some((name, value?.0))).collect())
    }
}

fn reference_if_set(variable: &str) -> Option<String> {
    std::env::var_os(variable).map(|_| format!("${{env:{variable}}}"))
}

/// Returns whether a setting says nothing, so that nothing is lost with it.
fn is_blank(value: &Value) -> bool {
    *value == false
        || value == ""
        || value.as_array().is_some_and(Vec::is_empty)
        || value.as_object().is_some_and(Map::is_empty)
}

impl TryFrom<Value> for ScalarText {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::String(text) => Ok(Self(text)),
            Value::Number(_) | Value::Bool(_) => Ok(Self(value.to_string())),
            Value::Null | Value::Array(_) | Value::Object(_) => Err("this is not text, a number or a boolean"),
        }
    }
}
