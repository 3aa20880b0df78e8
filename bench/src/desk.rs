//! The help desk that the gate guards in these benchmarks: its policy, its people, and the call that its agent makes.

use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::UNIX_EPOCH;

use anyhow::Result;
use serde_json::{Value, json};

use crate::peers::Process;

pub const HOST: &str = "benchmark-host-token";
pub const REVIEWER: &str = "benchmark-reviewer-token";
pub const AGENT: &str = "bot";
/// The user's words, which vouch for the address in each call.
pub const TASK: &str = "Tell buyer@example.com where each of the late parcels is.";

pub const READ: &str = "look";
pub const SIDE_EFFECT: &str = "notify";
pub const NEEDS_APPROVAL: &str = "send";
/// The checks that a side effect must have been through, for its time to count.
pub const CHECKS: [&str; 4] = ["schema", "destination", "budget", "provenance"];

/// A read has the side effects' checks, but for the budget. All runs spend from one account.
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

/// Starts a gate on the store in `folder`, or on a new one.
pub fn gate(folder: &Path, upstream: &Process, variables: &[(&str, &str)]) -> Result<Process> {
    write_tokens(folder)?;
    Process::gate(folder, &policy(&upstream.url), variables)
}

pub fn policy(upstream_url: &str) -> String {
    POLICY.replace("UPSTREAM", upstream_url)
}

pub fn write_tokens(folder: &Path) -> Result<()> {
    for (file, token) in [("host.token", HOST), ("reviewer.token", REVIEWER)] {
        if !folder.join(file).exists() {
            trainstop_gate::write_private(&folder.join(file), token)?;
        }
    }
    Ok(())
}

/// About 250 bytes.
pub fn arguments(ticket: &str) -> Value {
    let message = "Your parcel left our warehouse on Tuesday. ".repeat(3) + "See https://help.example.com/track.";
    json!({ "ticket_id": ticket, "to": "buyer@example.com", "message": message })
}

/// An id of fixed length that no call has had, so that none is answered as a repeat. They come in no order, since
/// ascending ones would flatter an index.
pub fn new_ticket() -> String {
    const SCRAMBLE: u64 = 0x9e37_79b9_7f4a_7c15;
    static NEXT: LazyLock<AtomicU64> =
        LazyLock::new(|| AtomicU64::new(UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64));
    format!("T-{:016x}", NEXT.fetch_add(1, Ordering::Relaxed).wrapping_mul(SCRAMBLE))
}
