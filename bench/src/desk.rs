//! The help desk scenario that the benchmarks use: its policy, its tokens, and the arguments of its agent's calls.

use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::UNIX_EPOCH;

use anyhow::Result;
use serde_json::{Value, json};

use crate::processes::Process;

pub const HOST: &str = "benchmark-host-token";
pub const REVIEWER: &str = "benchmark-reviewer-token";
/// The environment variable that holds the URL of a disposable PostgreSQL database.
pub const DATABASE: &str = "TRAINSTOP_TEST_DATABASE";
/// The root key for the PostgreSQL store: "benchmark-key-benchmark-key-0123" in base64.
pub const KEY: &str = "YmVuY2htYXJrLWtleS1iZW5jaG1hcmsta2V5LTAxMjM=";
const TOTP_SECRET: &str = "KRZGC2LOON2G64BAORSXG5BAONSWG4TF";
pub const AGENT: &str = "bot";
/// The user's request. It names the address that each call uses, so the `provenance` check passes.
pub const TASK: &str = "Tell buyer@example.com where each of the late parcels is.";

pub const READ: &str = "look";
pub const SIDE_EFFECT: &str = "notify";
pub const NEEDS_APPROVAL: &str = "send";
/// The checks that must have run on every side effect for a measurement to be valid.
pub const CHECKS: [&str; 4] = ["schema", "destination", "budget", "provenance"];

/// The gate's policy. A read has the same checks as a side effect, except for the budget. All runs spend from one
/// shared budget.
const POLICY: &str = r#"
version: 1
agents: { bot: { tools: ["*"] } }
hosts: { app: { token: { file: host.token }, agents: [bot] } }
people: { lead: { token: { file: reviewer.token }, roles: [reviewer] } }
upstreams: { desk: { mcp: { url: "UPSTREAM/mcp" } } }
budgets: { messages: { limit: 1000000000, per: agent, window_seconds: 86400 } }
tools:
  look:
    name: tool
    risk: read
    resource: "ticket:{args.ticket_id}"
    arguments: &arguments
      to: { kind: email, only: ["*@example.com"], from: [user, record] }
      message: { kind: text, links: { only: [help.example.com] } }
    result: { labels: { "$.owner": { label: record, kind: email } } }
  notify:
    name: tool
    risk: external
    resource: "ticket:{args.ticket_id}"
    arguments: *arguments
    cost: { messages: 1 }
    approval: { required: false }
  send:
    name: tool
    risk: external
    title: "Answer {args.ticket_id}"
    resource: "ticket:{args.ticket_id}"
    arguments: *arguments
    cost: { messages: 1 }
    approval: { ttl_seconds: 31536000 }
"#;

/// Starts a gate in `folder`. It uses the store that is there, or creates a new store.
pub fn gate(folder: &Path, upstream: &Process, variables: &[(&str, &str)]) -> Result<Process> {
    write_tokens(folder)?;
    Process::gate(folder, &policy(&upstream.url), variables)
}

/// Starts a gate whose reviewer is an admin too, with the root key [`KEY`]. It uses `database` if one is given.
pub fn gate_with_admin(folder: &Path, upstream: &Process, database: Option<&str>) -> Result<Process> {
    write_tokens(folder)?;
    let policy = policy(&upstream.url).replace("[reviewer]", "[reviewer, admin], totp_secret: { env: TOTP }");
    let mut variables = vec![("TOTP", TOTP_SECRET), ("TRAINSTOP_KEY", KEY)];
    variables.extend(database.map(|url| ("TRAINSTOP_DATABASE", url)));
    Process::gate(folder, &policy, &variables)
}

/// Returns the admin's current TOTP code.
pub fn totp() -> Result<String> {
    let generator = totp_rs::Builder::new().with_secret(totp_rs::Secret::try_from_base32(TOTP_SECRET)?);
    Ok(generator.build_noncompliant().generate(UNIX_EPOCH.elapsed()?.as_secs()).to_string())
}

/// Returns the URL of the PostgreSQL database to measure, if the environment names one.
pub fn database_url() -> Option<String> {
    std::env::var(DATABASE).ok().filter(|url| !url.is_empty())
}

pub fn policy(upstream_url: &str) -> String {
    POLICY.replace("UPSTREAM", upstream_url)
}

pub fn write_tokens(folder: &Path) -> Result<()> {
    for (file, token) in [("host.token", HOST), ("reviewer.token", REVIEWER)] {
        if !folder.join(file).exists() {
            trainstop_store::write_private(&folder.join(file), token)?;
        }
    }
    Ok(())
}

/// Returns a call's arguments, which are about 250 bytes of JSON.
pub fn arguments(ticket: &str) -> Value {
    let message = "Your parcel left our warehouse on Tuesday. ".repeat(3) + "See https://help.example.com/track.";
    json!({ "ticket_id": ticket, "to": "buyer@example.com", "message": message })
}

/// Returns a new ticket id of fixed length, so that no call is treated as a repeat. The ids are scrambled, because
/// ascending ids would make the database's indexes unrealistically fast.
pub fn new_ticket() -> String {
    const SCRAMBLE: u64 = 0x9e37_79b9_7f4a_7c15;
    static NEXT: LazyLock<AtomicU64> =
        LazyLock::new(|| AtomicU64::new(UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64));
    format!("T-{:016x}", NEXT.fetch_add(1, Ordering::Relaxed).wrapping_mul(SCRAMBLE))
}
