//! These handlers say which policy is in force, and reload it.

use axum::extract::State;
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use trainstop_core::Digest;
use trainstop_engine::{DRIFT_ADVICE, Gate, PolicyStatus, ReloadOutcome};

use crate::door::Door;
use crate::door::request::AuthenticatedRequest;
use crate::door::response::{self, ApiResult};
use crate::tls::ServerTls;

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "PolicyStatus")]
pub struct PolicyStatusView {
    /// The digest of the text of the policy in force. Pins do not change it.
    digest: Digest,
    /// The digest of the text of this node's policy file, or null if the file cannot be read.
    file_digest: Option<Digest>,
    /// When the policy in force was published, or null if an earlier version published it.
    published_at: Option<String>,
    /// Whether this node shares its store, and its files are not the policy in force.
    drifted: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReloadRequest {
    /// The digest of the policy in force. With it, an old file is published too. If another policy is in force, nothing
    /// is published.
    expect: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Reloaded")]
pub struct ReloadResponse {
    /// The digest of the policy in force together with its pins, as the audit record has it.
    digest: Digest,
    /// The path of the policy file that the gate read, on the gate's own machine.
    config: String,
    /// The digest of the text of the policy file and of the files that it includes.
    file_digest: Digest,
    /// Whether the file was not published, because another has replaced it. The secrets were still read again.
    drifted: bool,
    warnings: Vec<String>,
}

impl ReloadResponse {
    pub fn new(gate: &Gate, outcome: &ReloadOutcome, mut warnings: Vec<String>) -> Self {
        if outcome.has_drifted {
            warnings.insert(0, format!("{DRIFT_ADVICE} That is {}.", outcome.policy.source().text_digest()));
        }
        Self {
            digest: outcome.policy.digest(),
            config: std::path::absolute(&gate.settings().config).unwrap_or_default().display().to_string(),
            file_digest: outcome.file_digest,
            drifted: outcome.has_drifted,
            warnings,
        }
    }
}

pub async fn status(State(door): State<Door>, request: AuthenticatedRequest) -> ApiResult {
    let PolicyStatus { digest, file_digest, published_at, has_drifted } = door.gate.policy_status(&request.caller)?;
    let published_at = published_at.map(|time| time.to_string());
    Ok(response::json(StatusCode::OK, &PolicyStatusView { digest, file_digest, published_at, drifted: has_drifted }))
}

pub async fn reload(State(door): State<Door>, mut request: AuthenticatedRequest) -> ApiResult {
    let ReloadRequest { expect } = request.fields()?;
    let outcome = door.gate.reload_expecting(Some(&request.caller), expect).await?;
    let mut warnings = Vec::from_iter(outcome.policy.warnings().iter().map(ToString::to_string));
    match ServerTls::from_policy(outcome.policy.clone()) {
        Ok(tls) if tls.is_some() == door.has_tls => {}
        Ok(_) => warnings.push("TLS is turned on or off only when the gate is restarted".to_owned()),
        Err(error) => warnings.push(format!("`tls` is not in force as it is written: {error:#}")),
    }
    Ok(response::json(StatusCode::OK, &ReloadResponse::new(&door.gate, &outcome, warnings)))
}
