//! Runs the tests behind `trainstop doctor`. They find out whether a gate with a given policy would work on this
//! machine, and how an agent could bypass that gate.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use trainstop_core::access::overrides::overrides_in_force;
use trainstop_core::policy::{InvalidPolicy, LockFile, SandboxRules, SecretRef};
use trainstop_core::state::overrides::Override;
use trainstop_core::state::record_key;
use trainstop_core::state::rollout::{FileAge, FileComparison};
use trainstop_core::{Policy, Principal};
use trainstop_sandbox::{Sandbox, SandboxPlan, exposure_warning, secret_files};
use trainstop_store::{ReadOnlyStore, StoreError, now};
use url::Url;

use super::{sign_in_status, tokens};
use crate::authenticators::Authenticators;
use crate::config::secrets::{self, SecretReader};
use crate::config::{Settings, store_location};
use crate::error::SetupError;
use crate::executor::pins;
use crate::state::DRIFT_ADVICE;

/// The result of one of the doctor's tests, which is printed as one line of its report.
#[derive(Debug, Serialize)]
pub struct Diagnosis {
    pub level: DiagnosisLevel,
    /// The name of what was tested, such as `store` or `upstream files`.
    pub subject: String,
    /// What the test found and, if something is wrong, how to fix it.
    pub detail: String,
}

/// The severity of a [`Diagnosis`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DiagnosisLevel {
    /// The test found nothing wrong.
    Ok,
    /// The gate will work, but is less safe than it could be.
    Warning,
    /// The gate, or a part of it, will not work.
    Error,
}

/// Runs all of the doctor's tests. `gate` is the address at which the gate would be served.
///
/// This function calls no tool, but it does fetch each credential and start each MCP server that the gate would start.
pub async fn diagnose(policy: &Arc<Policy>, settings: &Settings, gate: &Url) -> Vec<Diagnosis> {
    let mut found = Vec::from_iter(policy.warnings().iter().map(|warning| {
        diagnosis(DiagnosisLevel::Warning, "policy", format!("{}:{}: {}", warning.file, warning.line, warning.message))
    }));
    match Authenticators::load(&SecretReader { policy }) {
        Ok(identities) => {
            found.push(diagnosis(
                DiagnosisLevel::Ok,
                "tokens",
                "every token and TOTP secret that the policy names is there",
            ));
            if let Some(keys) = identities.issuer_keys {
                found.push(match keys.fetch().await {
                    Ok(_) => diagnosis(DiagnosisLevel::Ok, "agents' issuer", "its keys were fetched"),
                    Err(why) => diagnosis(DiagnosisLevel::Error, "agents' issuer", why),
                });
            }
        }
        Err(InvalidPolicy(errors)) => {
            found.extend(errors.into_iter().map(|error| diagnosis(DiagnosisLevel::Error, "tokens", error.message)))
        }
    }
    found.extend(
        diagnose_upstreams(policy, settings)
            .await
            .unwrap_or_else(|error| vec![diagnosis(DiagnosisLevel::Error, "upstreams", error.to_string())]),
    );
    found.extend(diagnose_git(policy).await);
    found.push(diagnose_store(settings));
    found.extend(diagnose_policy_file(policy, settings));
    found.extend(diagnose_halts(settings));
    found.extend(diagnose_overrides(policy, settings));
    found.extend(diagnose_file_modes(policy, &settings.state));
    found.extend(diagnose_sandboxes(policy, &settings.state, gate).await);
    found.extend(diagnose_exposed_secrets(policy, settings));
    found
}

/// Tests that each upstream and credential is available, and that each MCP tool still matches its pin.
async fn diagnose_upstreams(policy: &Arc<Policy>, settings: &Settings) -> Result<Vec<Diagnosis>, SetupError> {
    let store = pins::store_for_credentials(policy, settings)?;
    let executor = pins::executor(policy, &settings.state, store.as_ref())?;
    let (offers, probes) = tokio::join!(executor.list_offered_tools(pins::LIST_TOOLS_TIMEOUT), executor.probe(policy));
    executor.close().await;

    // An upstream that waits for a sign-in has a line about that, and is not reported as down.
    let servers = offers
        .iter()
        .filter(|(name, _)| !executor.lacks_sign_in_for_listing(name))
        .map(|(name, tools)| (format!("upstream {name}"), tools.as_ref().map(drop).map_err(Clone::clone)));
    let mut found = Vec::from_iter(servers.chain(probes).map(|(subject, probed)| match probed {
        Ok(()) => diagnosis(DiagnosisLevel::Ok, subject, "it is there"),
        Err(why) => diagnosis(DiagnosisLevel::Error, subject, why),
    }));
    if let Some(store) = &store {
        found.extend(sign_in_status::diagnose(policy, store)?);
    }
    let changes = pins::changes(policy, &offers);
    found.extend(changes.iter().map(|change| {
        let (level, detail) = match (&change.pinned, &change.offered) {
            _ if change.is_instructions => {
                (DiagnosisLevel::Warning, "agents get only the pinned text; run `trainstop pin`".to_owned())
            }
            (_, None) => {
                (DiagnosisLevel::Error, format!("upstream {} has no tool {:?}", change.upstream, change.upstream_name))
            }
            (None, Some(_)) => (DiagnosisLevel::Warning, "it has no pin yet; run `trainstop pin`".to_owned()),
            (Some(_), Some(_)) => (
                DiagnosisLevel::Error,
                "its definition has changed, so its calls are refused; run `trainstop pin`".to_owned(),
            ),
        };
        diagnosis(level, format!("pin {}", change.tool), detail)
    }));
    if changes.is_empty() && !offers.is_empty() && offers.values().all(Result::is_ok) {
        found.push(diagnosis(DiagnosisLevel::Ok, "pins", "every tool matches its pin"));
    }
    Ok(found)
}

/// Tests the system's git, if the gate may need it for a sandboxed program's push. A registry takes no pushes.
async fn diagnose_git(policy: &Policy) -> Option<Diagnosis> {
    policy.proxied_upstreams().find(|upstream| upstream.rules.registry.is_none())?;
    Some(match trainstop_git::usable_git_version().await {
        Ok(version) => diagnosis(DiagnosisLevel::Ok, "git", format!("its version is {version}")),
        Err(why) => diagnosis(DiagnosisLevel::Error, "git", format!("no push from a sandbox would work: {why}")),
    })
}

/// Compares the policy file with the policy in force on a shared store. A store that does not open has its own line.
fn diagnose_policy_file(policy: &Policy, settings: &Settings) -> Option<Diagnosis> {
    let location = Some(store_location(settings)).filter(|location| location.is_shared())?;
    let store = ReadOnlyStore::open(&location, settings.key.as_ref()).ok()?;
    let (level, detail) = match FileComparison::load(policy, &store.records()).ok()?.age {
        FileAge::InForce => (DiagnosisLevel::Ok, "it is the policy in force"),
        FileAge::New => (DiagnosisLevel::Warning, "it is not in force yet; a reload or a start publishes it"),
        FileAge::Replaced => (DiagnosisLevel::Warning, DRIFT_ADVICE),
    };
    Some(diagnosis(level, "policy file", detail))
}

/// Tests that the store opens with its root key. A running gate keeps the key in memory, so it would not notice a lost
/// key file until its next start.
fn diagnose_store(settings: &Settings) -> Diagnosis {
    let location = store_location(settings);
    match ReadOnlyStore::open(&location, settings.key.as_ref()) {
        Ok(_) => diagnosis(DiagnosisLevel::Ok, "store", "it opens with its root key"),
        Err(StoreError::Missing(_)) if !location.is_shared() && settings.state.join("key").exists() => {
            let detail =
                format!("{location} has a key file and no store, so a gate would start with nothing on record");
            diagnosis(DiagnosisLevel::Error, "store", detail)
        }
        Err(StoreError::Missing(_)) => {
            diagnosis(DiagnosisLevel::Ok, "store", format!("no store has been created yet in {location}"))
        }
        Err(StoreError::Io { cause, .. }) if cause.kind() == std::io::ErrorKind::PermissionDenied => diagnosis(
            DiagnosisLevel::Warning,
            "store",
            "this account cannot read it, so run `doctor` under the gate's account too",
        ),
        Err(error) => diagnosis(DiagnosisLevel::Error, "store", error.to_string()),
    }
}

/// Names each halt that is in force. A store that cannot be read has a line of its own.
fn diagnose_halts(settings: &Settings) -> impl Iterator<Item = Diagnosis> {
    let store = ReadOnlyStore::open(&store_location(settings), settings.key.as_ref());
    store.and_then(|store| store.get(&record_key::halts())).into_iter().flatten().flatten().map(|halt| {
        let detail =
            format!("{} has halted {halt}; an admin ends that with `trainstop halt --end {}`", halt.by, halt.id);
        diagnosis(DiagnosisLevel::Warning, "halt", detail)
    })
}

/// Names each override that is in force.
fn diagnose_overrides(policy: &Policy, settings: &Settings) -> impl Iterator<Item = Diagnosis> + use<> {
    let store = ReadOnlyStore::open(&store_location(settings), settings.key.as_ref());
    let overrides = store.and_then(|store| Ok(overrides_in_force(policy, &store.records(), now())?));
    overrides.into_iter().flatten().map(|Override { id, target, by, expires_at, .. }| {
        let detail = format!("{by} {target}, until {expires_at}; `trainstop override --end {id}` ends that sooner");
        diagnosis(DiagnosisLevel::Warning, "override", detail)
    })
}

/// Warns about secrets that other accounts can access, and about policy files that other accounts can change.
fn diagnose_file_modes(policy: &Policy, state: &Path) -> Vec<Diagnosis> {
    let source = policy.source();
    let private = [state.to_owned(), state.join("key")].into_iter().chain(secret_files(policy));
    let deciding = [&source.main].into_iter().chain(&source.included).map(|file| PathBuf::from(&file.name));
    let rules = private.map(|path| (path, 0o077, "is open to other accounts; run chmod go-rwx on it")).chain(
        deciding
            .chain([policy.folder().join(LockFile::FILE_NAME)])
            .map(|path| (path, 0o022, "can be changed by other accounts; run chmod go-w on it")),
    );
    let loose = rules.filter(|(path, bits, _)| path.metadata().is_ok_and(|file| file.permissions().mode() & bits != 0));
    let found = Vec::from_iter(loose.map(|(path, _, fault)| {
        diagnosis(DiagnosisLevel::Warning, "file modes", format!("{} {fault}", path.display()))
    }));
    if found.is_empty() {
        vec![diagnosis(DiagnosisLevel::Ok, "file modes", "no other account can read a secret or change the policy")]
    } else {
        found
    }
}

/// Tries to start each agent's sandbox in the current folder. A failure is an error if the policy configures a sandbox
/// for the agent, and is otherwise only a warning.
async fn diagnose_sandboxes(policy: &Policy, state: &Path, gate: &Url) -> Vec<Diagnosis> {
    let mut found = Vec::new();
    for (name, agent) in policy.agent_names().filter_map(|name| Some((name, policy.agent(name)?))) {
        let SandboxRules { hosts, holds_other_hosts, read, write, env, .. } = &agent.sandbox;
        let is_set_up = *hosts != Default::default()
            || *holds_other_hosts
            || !read.is_empty()
            || !write.is_empty()
            || !env.is_empty();
        let folder = std::env::current_dir().unwrap_or(policy.folder().to_owned());
        let plan = SandboxPlan::for_agent(policy, vec![state.to_owned()], &agent.sandbox, folder, gate.clone());
        let subject = format!("sandbox for {name}");
        found.push(match Sandbox::probe(&plan).await.as_deref() {
            Ok([]) => diagnosis(DiagnosisLevel::Ok, subject, "it works in this folder"),
            Ok([file, ..]) => {
                diagnosis(DiagnosisLevel::Warning, subject, format!("it works, but {}", exposure_warning(file)))
            }
            Err(error) => {
                diagnosis(if is_set_up { DiagnosisLevel::Error } else { DiagnosisLevel::Warning }, subject, &error.0)
            }
        });
    }
    found
}

/// Reports the secrets with which an agent could approve its own calls, if it had a shell under this account and no
/// sandbox.
fn diagnose_exposed_secrets(policy: &Policy, settings: &Settings) -> Vec<Diagnosis> {
    let is_readable = |path: &Path| std::fs::File::open(path).is_ok();
    let mut ways = Vec::new();
    for (holder, secret) in policy.tokens().filter(|(holder, _)| matches!(holder, Principal::Person(_))) {
        let (SecretRef::Env(origin) | SecretRef::File(origin)) = secret;
        ways.extend(
            secrets::read(secret, policy.folder()).ok().map(|_| format!("read {}'s token in {origin}", holder.name())),
        );
    }
    for name in policy.people().keys() {
        let file = tokens::token_file(&settings.state, name);
        ways.extend(is_readable(&file).then(|| format!("read {name}'s token in {}", file.display())));
    }
    if is_readable(&settings.state.join("key"))
        || settings.key.is_some() && (settings.database.is_some() || is_readable(&settings.state))
    {
        ways.push("issue itself a reviewer's token, with the gate's own key".to_owned());
    }
    if ways.is_empty() {
        return vec![diagnosis(
            DiagnosisLevel::Ok,
            "this account",
            "no reviewer's token that the policy or the state names can be read",
        )];
    }
    let advice = if policy.has_confined_agent() {
        "A confined agent cannot, as long as its sandbox works and its hooks run"
    } else {
        "Start the agent with `trainstop sandbox`, or under another account"
    };
    vec![diagnosis(
        DiagnosisLevel::Warning,
        "this account",
        format!("an agent with a shell here could {}. {advice}", ways.join("; ")),
    )]
}

fn diagnosis(level: DiagnosisLevel, subject: impl Into<String>, detail: impl Into<String>) -> Diagnosis {
    Diagnosis { level, subject: subject.into(), detail: detail.into() }
}
