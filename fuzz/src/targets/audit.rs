//! The lines of an audit export.

use serde_json::Value;
use trainstop_core::Digest;
use trainstop_store::Verifier;
use trainstop_store::chain::Head;

use super::Target;

/// Each line of the input is the middle of an event. The target chains them, as anyone who can edit an export could.
pub const AUDIT: Target = Target {
    name: "audit",
    check: audit,
    seeds: &[
        "\"at\":\"2026-01-02T03:04:05.678Z\",\"type\":\"proposed\",\"shown\":{\"seq\":7,\"hash\":\"é\"}\n\
         \"at\":\"2026-01-02T04:04:06+01:00\",\"type\":\"seal_broken\"",
        r#""at":"2026-01-02T03:04:05Z","type":"checkpoint","key":"5866666666666666666666666666666666666666666666666666666666666666","signature":"00""#,
        r#""at":"2026-01-02T03:04:05Z","\u0073eq":2,"type":"vote""#,
    ],
};

const KEY: &str = "5866666666666666666666666666666666666666666666666666666666666666";

/// An event that verifies says the same to serde_json, and fails with one bit changed or in another place. Nothing is
/// vouched for without the private key.
fn audit(input: &[u8]) {
    let mut verifier = Verifier::default();
    verifier.trust(KEY);
    assert!(Head::default().verify_next(input).is_err() && Verifier::default().expect(input).is_err());
    for middle in String::from_utf8_lossy(input).lines() {
        let before = verifier.head;
        let hashed = format!(r#"{{"seq":{},{middle},"prev":"{}""#, before.seq + 1, before.hash);
        let hash = Digest::of(&hashed);
        let line = format!(r#"{hashed},"hash":"{hash}"}}"#);
        let Ok(kind) = { before }.verify_next(line.as_bytes()) else { return };
        // It reads less than `verify` skips, such as a lone surrogate.
        if let Ok(event) = serde_json::from_str::<Value>(&line) {
            assert!(event["seq"] == before.seq + 1 && event["prev"] == before.hash.to_string(), "{event}");
            assert_eq!(event["type"].as_str().unwrap_or_default(), kind);
        }

        let (mut changed, dice) = (line.clone().into_bytes(), hash.as_ref());
        changed[usize::from(u16::from_be_bytes([dice[0], dice[1]])) % line.len()] ^= 1 << (dice[2] % 8);
        assert!({ before }.verify_next(&changed).is_err());

        assert_eq!(verifier.next(line.as_bytes()).is_err(), kind == "checkpoint");
        assert_eq!((verifier.head.hash, verifier.vouched), (hash, 0));
        assert!({ verifier.head }.verify_next(line.as_bytes()).is_err());
        assert!(kind != "seal_broken" || verifier.finish().is_err());
    }
}
