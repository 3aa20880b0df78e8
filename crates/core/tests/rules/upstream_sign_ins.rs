//! Tests when the token of a sign-in to an upstream is sent, refreshed or given up.

use trainstop_core::Timestamp;
use trainstop_core::state::upstream_sign_in::{RefreshLease, SignInTokens, TokenUse};

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_millis(1_800_000_000_000 + seconds * 1000)
}

fn tokens() -> SignInTokens {
    SignInTokens {
        access: "the-access-token".to_owned().into(),
        refresh: Some("the-refresh-token".to_owned().into()),
        issued_at: at(0),
        refresh_at: Some(at(540)),
        expires_at: Some(at(600)),
        replace_rejected: false,
    }
}

#[test]
fn a_token_is_refreshed_shortly_before_it_expires() {
    let expected = [TokenUse::Send, TokenUse::RefreshEarly, TokenUse::RefreshExpired];
    assert_eq!([539, 540, 600].map(|now| tokens().usage(None, at(now))), expected);
}

#[test]
fn a_rejection_causes_a_refresh_at_most_once_a_minute_even_after_the_clock_is_set_back() {
    assert_eq!(tokens().usage(Some(at(1)), at(1)), TokenUse::RefreshRejected);
    let replacement = SignInTokens { replace_rejected: true, ..tokens() };
    let expected = [TokenUse::Send, TokenUse::RefreshRejected, TokenUse::RefreshRejected];
    assert_eq!([59, 60, -9000].map(|now| replacement.usage(Some(at(now)), at(now))), expected);
}

#[test]
fn a_rejected_token_that_cannot_be_refreshed_is_tried_again_until_it_expires() {
    let lone = SignInTokens { refresh: None, ..tokens() };
    let expected = [TokenUse::SignInAgain, TokenUse::Send, TokenUse::SignInAgain];
    assert_eq!([10, 599, 600].map(|now| lone.usage(Some(at(10)), at(now))), expected);
}

#[test]
fn a_lease_ends_in_time_even_after_the_clock_is_set_back() {
    let lease = RefreshLease { until: at(30), has_failed: false };
    assert_eq!([0, 30, -9000].map(|now| lease.holds_at(at(now))), [true, false, false]);
}

#[test]
fn debugging_output_holds_no_token() {
    assert!(!format!("{:?}", tokens()).contains("-token"));
}
