//! Issues and revokes tokens and invitations. This works on the store directly, whether or not a server is running.

use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};
use trainstop_core::{Command, Digest, Policy, ProblemKind};
use trainstop_store::{ReadOnlyStore, Store, StoreAccess};
use url::Url;

use crate::authenticators::{ISSUED_PREFIX, new_secret};
use crate::config::files::load_policy;
pub use crate::config::secrets::token_file;
use crate::config::{Settings, store_location};
use crate::error::SetupError;

/// Issues a token to the agent, host or person that the policy calls `name`. The new token replaces any token that was
/// issued to that name before.
pub async fn create(settings: &Settings, name: &str) -> Result<SecretString, SetupError> {
    let token = new_secret(ISSUED_PREFIX);
    set_token(settings, name, Some(Digest::of(token.expose_secret()))).await?;
    Ok(token)
}

/// Returns a one-time link with which a person signs in to a served gate's pages. If `reset` is true, the person's
/// passkeys and sessions are removed. `gate` is the gate's address, and is used only if the policy has no `public_url`.
pub async fn invite(settings: &Settings, name: &str, reset: bool, gate: &Url) -> Result<SecretString, SetupError> {
    let (policy, secret) = (Arc::new(load_policy(&settings.config)?), new_secret(""));
    let link = format!("{}/invite/{}", crate::view::base_url(&policy, gate), secret.expose_secret());
    commit(
        settings,
        policy,
        Command::Invite { person: name.to_owned(), digest: Digest::of(secret.expose_secret()), reset },
    )
    .await?;
    Ok(link.into())
}

/// Revokes the token that was issued to `name`.
pub async fn revoke(settings: &Settings, name: &str) -> Result<(), SetupError> {
    // The store must already exist. Otherwise a wrong `--state` or `--config` would create an empty store, and the real
    // token would stay valid.
    ReadOnlyStore::open(&store_location(settings), settings.key.as_ref())?;
    set_token(settings, name, None).await
}

/// Stores the digest of the token that was issued to `name`. A digest of `None` revokes the token.
async fn set_token(settings: &Settings, name: &str, digest: Option<Digest>) -> Result<(), SetupError> {
    let policy = Arc::new(load_policy(&settings.config)?);
    let unknown = || ProblemKind::NotFound.because(format!("the policy has no agent, host or person named {name:?}"));
    let holder = policy.principal(name).ok_or_else(unknown)?;
    commit(settings, policy, Command::SetToken { holder, digest }).await
}

/// Opens the store, which a server may be using too, and commits one command.
async fn commit(settings: &Settings, policy: Arc<Policy>, command: Command) -> Result<(), SetupError> {
    let store = Store::open(&store_location(settings), settings.key.as_ref(), StoreAccess::Maintenance, policy)?;
    store.submit(&store.slot()?, command).await?.reply?;
    Ok(())
}
