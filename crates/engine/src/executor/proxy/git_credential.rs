//! Chooses the header in which an upstream's credential goes to git's endpoints.
//!
//! GitHub and GitLab take a token as `Bearer` in their APIs, but only as `Basic` for git. So the gate first sends the
//! header that the policy describes. If the answer is 401, it tries `Basic`, and then keeps to the form that worked.

use std::sync::atomic::{AtomicBool, Ordering};

use trainstop_core::Outcome;
use trainstop_mcp::client::Header;

use crate::executor::credentials::{CredentialProvider, CredentialRequest};
use crate::executor::scrub::Scrubber;

/// The form of the credential that an upstream's git endpoints last accepted.
#[derive(Default)]
pub(super) struct HeaderChoice {
    is_basic: AtomicBool,
}

/// One token in each of its forms. An upstream without a credential has no form.
#[derive(Default)]
pub(super) struct GitCredential<'a> {
    provider: Option<&'a CredentialProvider>,
    as_written: Option<Header>,
    as_basic: Option<Header>,
    pub scrubber: Scrubber,
}

impl<'a> GitCredential<'a> {
    pub async fn fetch(
        provider: Option<&'a CredentialProvider>,
        request: &CredentialRequest<'_>,
    ) -> Result<Self, Outcome> {
        let Some(credential) = provider else { return Ok(Self::default()) };
        let fetched = credential.fetch(request).await.map_err(|why| {
            tracing::warn!("the credential {} could not be fetched for git: {why}", credential.name);
            Outcome::NoCredential
        })?;
        let (as_basic, mut scrubber) = (fetched.as_basic(), Scrubber::default());
        scrubber.add(&fetched.token);
        if let Some(encoded) = as_basic.as_ref().and_then(|(_, value)| value.to_str().ok()?.strip_prefix("Basic ")) {
            scrubber.add(&encoded.into());
        }
        credential.add_recent_tokens_to(&mut scrubber);
        Ok(Self { provider, as_written: Some(fetched.header), as_basic, scrubber })
    }

    pub fn likelier_header(&self, choice: &HeaderChoice) -> Option<Header> {
        self.as_basic.clone().filter(|_| choice.is_basic.load(Ordering::Relaxed)).or_else(|| self.as_written.clone())
    }

    /// Makes an attempt with the likelier form, and another with the other form if the first `is_unauthorized`. The
    /// caller must make sure that such an attempt had no effect.
    pub async fn try_headers<T, F: Future<Output = T>>(
        &self,
        choice: &HeaderChoice,
        attempt: impl Fn(Option<Header>) -> F,
        is_unauthorized: impl Fn(&T) -> bool,
    ) -> T {
        let header = |is_basic| if is_basic { self.as_basic.clone() } else { self.as_written.clone() };
        let starts_with_basic = self.as_basic.is_some() && choice.is_basic.load(Ordering::Relaxed);
        let mut result = attempt(header(starts_with_basic)).await;
        if is_unauthorized(&result) && self.as_basic.is_some() {
            result = attempt(header(!starts_with_basic)).await;
            if !is_unauthorized(&result) {
                choice.is_basic.store(!starts_with_basic, Ordering::Relaxed);
            }
        }
        if let Some(provider) = self.provider.filter(|_| is_unauthorized(&result)) {
            provider.clear_cache();
        }
        result
    }
}
