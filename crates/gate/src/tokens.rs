//! Issues and revokes tokens. This works on the store directly, whether or not a server is running.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};
use trainstop_core::{Command, Digest, ProblemKind};
use trainstop_store::{Access, Store};

use crate::identity::ISSUED_PREFIX;
use crate::{Settings, SetupError, load_policy};

/// Makes a token for an agent, host or person of the policy. It replaces any that was issued to them before.
pub async fn create(settings: &Settings, name: &str) -> Result<SecretString, SetupError> {
    let token = SecretString::from(format!("{ISSUED_PREFIX}{}", hex::encode(rand::random::<[u8; 32]>())));
    set(settings, name, Some(Digest::of(token.expose_secret()))).await?;
    Ok(token)
}

/// Where `init` keeps the token that it issues.
pub fn file_of(state: &Path, name: &str) -> PathBuf {
    state.join("tokens").join(name)
}

pub async fn revoke(settings: &Settings, name: &str) -> Result<(), SetupError> {
    set(settings, name, None).await
}

async fn set(settings: &Settings, name: &str, digest: Option<Digest>) -> Result<(), SetupError> {
    let policy = Arc::new(load_policy(&settings.config)?);
    let unknown = || ProblemKind::NotFound.because(format!("the policy has no agent, host or person named {name:?}"));
    let holder = policy.principal(name).ok_or_else(unknown)?;
    let store = Store::open(&settings.state, settings.key.as_ref(), Access::Beside, policy)?;
    store.submit(&store.slot()?, Command::SetToken { holder, digest }).await?.reply?;
    Ok(())
}
