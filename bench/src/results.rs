//! Measures how much memory the gate takes to pass on and store one large result.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::agent::field;
use crate::desk;
use crate::goals::Bound::AtMost;
use crate::goals::Goal;
use crate::http::{Connection, bearer};
use crate::processes::Process;

const MIB: usize = 1 << 20;
/// What the upstream can be asked for, each with its description.
const KINDS: [(&str, &str); 3] = [
    ("image", "A 15 MiB image"),
    ("structured", "14 MiB of structured content"),
    ("text", "14 MiB of JSON in a text block"),
];
const POLICY: &str = r#"
version: 1
agents: { bot: { tools: ["*"] } }
hosts: { app: { token: { file: host.token }, agents: [bot] } }
upstreams: { desk: { mcp: { url: "UPSTREAM/mcp" } } }
tools:
  plain: { name: tool, risk: read }
  labelled: { name: tool, risk: read, result: { labels: { "$.owner": { label: record, kind: email } } } }
"#;

pub async fn run() -> Result<Vec<Goal>> {
    let (upstream, mut worst) = (Process::peer(&["upstream"])?, 0_f64);
    println!("| Result | Over MCP | Over the HTTP API | Over MCP, with a label |\n|---|---|---|---|");
    for (kind, description) in KINDS {
        let over_mcp = peak_over_size(&upstream, kind, "plain", true).await?;
        let over_api = peak_over_size(&upstream, kind, "plain", false).await?;
        let labelled = peak_over_size(&upstream, kind, "labelled", true).await?;
        println!("| {description} | {over_mcp:.1} | {over_api:.1} | {labelled:.1} |");
        worst = worst.max(over_mcp);
    }
    println!();
    Ok(vec![Goal::amount("Peak memory for a large result, against its size", worst, "x", AtMost(4.0))])
}

/// Returns the upstream's result for one of the [`KINDS`].
pub fn large_result(kind: &str) -> Option<Value> {
    let row = |number| json!({ "id": number, "subject": "The parcel has not arrived", "note": "It left on Tuesday. ".repeat(4) });
    let rows = || json!({ "owner": "ana@example.com", "rows": Value::from_iter((0..14 * MIB / 143).map(row)) });
    Some(match kind {
        "image" => {
            json!({ "content": [{ "type": "image", "mimeType": "image/png", "data": "iVBO".repeat(15 * MIB / 4) }] })
        }
        "structured" => json!({ "content": [], "structuredContent": rows() }),
        "text" => json!({ "content": [{ "type": "text", "text": rows().to_string() }] }),
        _ => return None,
    })
}

/// Makes one call through a new gate. Returns how far the gate's memory rose, divided by the size of the result.
async fn peak_over_size(upstream: &Process, kind: &str, tool: &str, is_mcp: bool) -> Result<f64> {
    let folder = tempfile::tempdir()?;
    desk::write_tokens(folder.path())?;
    let gate = Process::gate(folder.path(), &POLICY.replace("UPSTREAM", &upstream.url), &[])?;
    let mut connection = Connection::open(&gate.url).await?;
    let run = json!({ "agent": desk::AGENT }).to_string();
    let headers = bearer(field(connection.post("/v1/runs", &bearer(desk::HOST), &run).await?, "token")?);
    let mut call = async |ticket: &str| {
        let arguments = desk::arguments(ticket);
        let params = json!({ "name": tool, "arguments": arguments });
        let (path, body) = if is_mcp {
            ("/mcp", json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params }))
        } else {
            ("/v1/actions", json!({ "tool": tool, "arguments": arguments }))
        };
        connection.post(path, &headers, &body.to_string()).await.map(<[u8]>::len)
    };
    call("small").await?;
    let before = gate.resident_mib()?;
    ensure!(call(kind).await? > 13 * MIB, "the result was not passed on");
    // Asking for the metrics waits until the read is stored.
    crate::metrics::Metrics::of(&gate.url).await?;
    let size = large_result(kind).context("no such result")?.to_string().len() as f64 / MIB as f64;
    Ok((gate.peak_mib().context("the gate has exited")? - before) / size)
}
