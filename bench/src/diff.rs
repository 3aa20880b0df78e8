//! Times the card of a write that replaces a file of 1 MB, for an ordinary change and for those that are hardest to diff.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use reqwest::header::{COOKIE, ORIGIN, SET_COOKIE};
use serde_json::json;
use trainstop_mcp::transfer;

use crate::agent::field;
use crate::desk::{self, HOST, REVIEWER};
use crate::goals::percentile_ms;
use crate::processes::Process;

const FILE_BYTES: usize = 1_000_000;
const POLICY: &str = r#"
version: 1
agents: { bot: { token: { file: host.token }, tools: ["*"] } }
people: { lead: { token: { file: reviewer.token }, roles: [reviewer] } }
limits: { request_bytes: 4000000 }
tools:
  Write:
    upstream: caller
    risk: external
    arguments: { file_path: { kind: path } }
    preview: { file: file_path }
"#;

pub async fn run(loads: usize) -> Result<()> {
    let (folder, files) = (tempfile::tempdir()?, tempfile::tempdir()?);
    desk::write_tokens(folder.path())?;
    let gate = Process::gate(folder.path(), POLICY, &[])?;
    let (client, url) = (transfer::client_builder(&gate.url.parse()?).build()?, &gate.url);
    let signed_in =
        client.post(format!("{url}/signin/token")).header(ORIGIN, url).body(format!("token={REVIEWER}")).send().await?;
    let cookie =
        signed_in.headers().get(SET_COOKIE).context("no cookie")?.to_str()?.split(';').next().unwrap_or_default();

    println!("| Change | Median, ms | Slowest, ms |\n|---|---|---|");
    for (index, (name, old, new)) in cases().into_iter().enumerate() {
        let path = files.path().join(format!("{index}.txt"));
        std::fs::write(&path, old)?;
        let call = json!({ "tool": "Write", "arguments": { "file_path": path, "content": new } });
        let held = client.post(format!("{url}/v1/actions")).bearer_auth(HOST).body(call.to_string()).send().await?;
        let card = format!("{url}/actions/{}", field(&held.bytes().await?, "id")?);
        let mut times = Vec::new();
        for _ in 0..loads {
            let start = Instant::now();
            let page = client.get(&card).header(COOKIE, cookie).send().await?.error_for_status()?.text().await?;
            times.push(start.elapsed());
            ensure!(page.contains("Overwrite") && page.contains("class=\"minus\""), "{name}: the card has no diff");
        }
        let [median, slowest] = [50, 100].map(|percent| percentile_ms(&times, percent));
        println!("| {name} | {median:.1} | {slowest:.1} |");
    }
    Ok(())
}

/// Returns the name, the old text and the new text of each case.
fn cases() -> [(&'static str, String, String); 5] {
    let file = |line: &dyn Fn(u64) -> String| {
        let (mut text, mut number) = (String::new(), 0);
        while text.len() < FILE_BYTES {
            text += &line(number);
            number += 1;
        }
        text
    };
    let code = file(&|number| format!("    let value_{number} = compute({number});\n"));
    let coin = |number: u64, seed: u64| (number + seed).pow(2).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 63;
    let coins = |seed| file(&|number| format!("{}\n", coin(number, seed)));
    let one_line = code.replace('\n', " ");
    [
        ("One line in a hundred changes", code.clone(), code.replace("00);", "01);")),
        ("Every line changes", code.clone(), code.replace("let", "var")),
        ("Every line end changes", code.clone(), code.replace('\n', "\r\n")),
        ("500,000 lines, each 0 or 1 at random", coins(1), coins(1 << 24)),
        ("The file is one line", one_line.clone(), one_line.replace("00);", "01);")),
    ]
}
