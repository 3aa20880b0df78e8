//! This module renders the ways in which a reviewer can authenticate again before a critical decision.

use maud::{Markup, html};
use trainstop_core::Problem;

use super::signin::{STEP_UP_FAILED, provider_link};
use super::visitor::Visitor;

/// The methods by which this reviewer can authenticate again.
pub struct StepUpMethods {
    has_passkey: bool,
    pub has_codes: bool,
    /// The link to the reviewer's identity provider, if that can help. It leads back to the page that asks.
    pub provider: Option<String>,
}

impl StepUpMethods {
    /// `back` is the path of the page that asks.
    pub fn of(visitor: &Visitor, back: &str) -> Result<Self, Problem> {
        let name = &visitor.member.name;
        let can_provider_help = visitor.member.claims.is_some()
            && visitor.gate.sign_in().offers_oidc_step_up()
            && visitor.query().get(STEP_UP_FAILED).is_none();
        Ok(Self {
            has_passkey: visitor.gate.passkeys().has_passkey(name)?,
            has_codes: visitor.gate.policy().person(name).is_some_and(|person| person.totp_secret.is_some()),
            provider: can_provider_help.then(|| provider_link(back, true)),
        })
    }

    pub fn can_prove_on_card(&self) -> bool {
        self.has_passkey || self.has_codes
    }

    /// Renders the explanation and the fields. If the provider is the only way to approve, its link takes the place of
    /// the approve button, and is left out here.
    pub fn fields(&self, visitor: &Visitor, is_approval: bool) -> Markup {
        let (has_passkey, has_codes, has_provider) = (self.has_passkey, self.has_codes, self.provider.is_some());
        html! {
            div.proof data-passkey=[has_passkey.then_some("step-up")] {
                p.note {
                    "This is critical, so you must prove who you are. "
                    @if visitor.member.claims.is_some() && !has_provider { "Your sign-in provider does not confirm that on request. " }
                    @if has_passkey { "Your passkey is asked for when you press the button." }
                    @else if has_provider && visitor.member.strong_at.is_none() { "Your last sign-in was not strong enough. Use your second factor." }
                    @else if !has_codes && !has_provider {
                        "You have no passkey yet. Ask whoever runs the gate for an invitation"
                        @if visitor.gate.policy().person(&visitor.member.name).is_none() { ", for which they must list you in the policy" } "."
                    }
                }
                @if let Some(link) = self.provider.as_ref().filter(|_| self.can_prove_on_card() || !is_approval) {
                    a.button.go[!self.can_prove_on_card()] href=(link) { "Sign in again" }
                }
                @if has_codes {
                    label for="totp" { @if has_passkey || has_provider { "Or a code" } @else { "A code" } " from your authenticator app" }
                    input #totp name="totp" inputmode="numeric" autocomplete="one-time-code" maxlength="7";
                }
            }
        }
    }
}
