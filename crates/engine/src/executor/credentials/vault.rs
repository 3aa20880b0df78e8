//! Reads a credential from one field of a HashiCorp Vault secret. The secret may be stored, or generated with a lease.

use std::time::Duration;

use secrecy::ExposeSecret;
use serde_json::Value;
use trainstop_core::policy::Vault;

use super::header::sensitive_header_value;
use super::{CredentialProvider, IssuedToken, parse_lifetime};

/// The longest time for which a stored secret is cached. Such a secret has no lease, and may be rotated at any time.
const STORED_SECRET_TTL: Duration = Duration::from_secs(60);

pub(super) async fn fetch(
    credential: &CredentialProvider,
    vault: &Vault,
    scope: Option<&str>,
) -> Result<IssuedToken, String> {
    let (path, mut url) = (vault.path(scope), vault.address.url.clone());
    url.set_path(&format!("{}/v1/{path}", vault.address.url.path().trim_end_matches('/')));
    let token = sensitive_header_value(credential.secret(&vault.token)?.expose_secret())?;
    let (status, answer) = credential
        .send_to_issuer(|client| {
            let get = client.get(url).header("x-vault-token", token);
            vault.namespace.iter().fold(get, |get, namespace| get.header("x-vault-namespace", namespace))
        })
        .await?;
    if status != 200 {
        return Err(format!("Vault answered HTTP {status} for {path}"));
    }
    // Version 2 of Vault's key-value engine nests the secret's fields in a second `data` object.
    let fields = answer.pointer("/data/metadata").and(answer.pointer("/data/data")).or(answer.get("data"));
    let token = fields.and_then(|fields| fields.get(&vault.field)?.as_str()).filter(|token| !token.is_empty());
    let token = token.ok_or_else(|| format!("Vault has no text in the field {:?} at {path}", vault.field))?;

    let is_leased = answer.get("lease_id").and_then(Value::as_str).is_some_and(|id| !id.is_empty());
    let life = parse_lifetime(answer.get("lease_duration"))
        .map(|life| if is_leased { life } else { life.min(STORED_SECRET_TTL) });
    Ok(IssuedToken { token: token.into(), lifetime: life })
}
