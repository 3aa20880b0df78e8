//! Enrolling a passkey, and signing in with one. Each has a beginning and an end, and the browser carries the state.

use secrecy::SecretString;
use serde::Serialize;
use serde_json::{Value, json};
use trainstop_core::account::Entry;
use trainstop_core::{Digest, Json, Problem, ProblemKind, records};
use url::Url;
use webauthn_rs::prelude::{DiscoverableAuthentication, Passkey, PasskeyRegistration, Uuid};
use webauthn_rs::{Webauthn, WebauthnBuilder};

use super::Gate;
use crate::error::unavailable;

const ENROLMENT: &str = "passkey enrolment";
const CHALLENGE: &str = "passkey challenge";

/// What a page passes to the browser's `navigator.credentials`, and what it must send back with the answer.
#[derive(Serialize)]
pub struct Ceremony {
    options: Value,
    state: String,
}

#[doc(hidden)]
impl Gate {
    pub fn begin_enrolment(&self, invitation: &str) -> Result<Ceremony, Problem> {
        let spent =
            || ProblemKind::Unauthenticated.because("This link has been used, or has expired. Ask for a new one.");
        let person = self.invited(invitation)?.ok_or_else(spent)?;
        let (options, state) =
            self.webauthn()?.start_passkey_registration(handle(&person), &person, &person, None).map_err(refused)?;
        // The key must name its owner by itself, so that nobody has to type a name, and none can be tried.
        let mut options = json!(options.public_key);
        let selection =
            json!({ "residentKey": "required", "requireResidentKey": true, "userVerification": "required" });
        options
            .as_object_mut()
            .into_iter()
            .for_each(|options| drop(options.insert("authenticatorSelection".to_owned(), selection.clone())));
        Ok(Ceremony { options, state: self.entrust(ENROLMENT, &(Digest::of(invitation), state))? })
    }

    pub async fn finish_enrolment(&self, state: &str, answer: &str) -> Result<SecretString, Problem> {
        let (digest, state): (Digest, PasskeyRegistration) = self.take_back(ENROLMENT, state)?;
        let passkey = self
            .webauthn()?
            .finish_passkey_registration(&serde_json::from_str(answer).map_err(refused)?, &state)
            .map_err(refused)?;
        self.sign_in(Entry::Invitation { digest, passkey: Some((hex::encode(passkey.cred_id()), Json::of(&passkey))) })
            .await
    }

    pub fn begin_passkey(&self) -> Result<Ceremony, Problem> {
        let (options, state) = self.webauthn()?.start_discoverable_authentication().map_err(refused)?;
        Ok(Ceremony { options: json!(options.public_key), state: self.entrust(CHALLENGE, &state)? })
    }

    /// With `raises`, it is a step up for the session with that secret, and nobody else's passkey will do.
    pub async fn finish_passkey(
        &self,
        state: &str,
        answer: &str,
        raises: Option<&str>,
    ) -> Result<SecretString, Problem> {
        let (webauthn, answer) = (self.webauthn()?, serde_json::from_str(answer).map_err(refused)?);
        let state: DiscoverableAuthentication = self.take_back(CHALLENGE, state)?;
        let challenge = Digest::of(Json::of(&state).as_str());
        let (owner, id) = webauthn.identify_discoverable_authentication(&answer).map_err(refused)?;

        let (policy, id) = (self.policy(), hex::encode(id));
        let only = raises.map(|secret| self.session(secret)).transpose()?.flatten().map(|session| session.member.name);
        let unknown = || {
            ProblemKind::Unauthenticated
                .because("This gate does not know that passkey as yours. Ask for a new invitation.")
        };
        let person = policy
            .people()
            .keys()
            .find(|name| handle(name) == owner && only.as_ref().is_none_or(|only| only == *name))
            .ok_or_else(unknown)?;
        let account = self.0.store.get(&records::account_of(person)).map_err(unavailable)?.unwrap_or_default();
        let mut passkey: Passkey =
            account.passkeys.get(&id).and_then(|passkey| passkey.parse().ok()).ok_or_else(unknown)?;
        passkey.update_credential(
            &webauthn.finish_discoverable_authentication_v2(&answer, state, &passkey).map_err(refused)?,
        );
        self.sign_in(Entry::Passkey {
            person: person.clone(),
            challenge,
            id,
            updated: Json::of(&passkey),
            raises: raises.map(Digest::of),
        })
        .await
    }

    pub fn has_passkey(&self, person: &str) -> Result<bool, Problem> {
        Ok(self
            .0
            .store
            .get(&records::account_of(person))
            .map_err(unavailable)?
            .is_some_and(|account| !account.passkeys.is_empty()))
    }

    fn webauthn(&self) -> Result<Webauthn, Problem> {
        let build =
            |origin: Url| WebauthnBuilder::new(origin.domain()?, &origin).ok()?.rp_name("trainstop").build().ok();
        let needs_a_name =
            || ProblemKind::InvalidRequest.because("Passkeys need the gate's `public_url` to have a host name.");
        Url::parse(&self.base_url()).ok().and_then(build).ok_or_else(needs_a_name)
    }
}

/// What a passkey knows its owner by.
fn handle(person: &str) -> Uuid {
    Uuid::from_bytes(Digest::of_parts(["passkey owner", person]).as_ref().first_chunk().copied().unwrap_or_default())
}

fn refused(cause: impl std::fmt::Display) -> Problem {
    ProblemKind::Unauthenticated.because(format!("The passkey's answer was not accepted: {:.200}.", cause.to_string()))
}
