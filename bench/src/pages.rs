//! Times each of the reviewer's web pages, on a store with many past actions and many waiting actions.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use reqwest::header::{COOKIE, ORIGIN, SET_COOKIE};
use serde_json::{Value, json};
use trainstop_core::Timestamp;
use trainstop_mcp::transfer;
use trainstop_store::{Location, ReadOnlyStore, RootKey};

use crate::agent::{Agent, Call};
use crate::desk::{self, HOST, REVIEWER};
use crate::goals::Bound::AtMost;
use crate::goals::{Goal, percentile_ms};
use crate::http::{Connection, bearer};
use crate::processes::Process;
use crate::seeded;

const LOADS: usize = 21;
const PAST_PER_WAITING: usize = 100;
const CALLS_PER_RUN: usize = 100;
/// The number of approved calls. The gate keeps this many of a tool and tenant to make suggestions from.
const JUDGED: usize = 200;
/// The smallest history in which every page below shows what it should.
const MIN_ACTIONS: usize = 2000;

/// The additions to the help desk's policy that give the Review and Policy pages something to show.
const MORE_POLICY: &str = r#"  pay:
    risk: external
    upstream: caller
    rules: [{ name: large, when: "args.amount > 100", then: hold }]
    review: { sample: 0.5 }
    approval: { required: false }
workflows:
  ticket:
    per: resource
    initial: open
    states: { open: [answered, closed], answered: [open, answered, closed], closed: [] }
"#;

pub async fn run(past: usize) -> Result<Vec<Goal>> {
    ensure!(past >= MIN_ACTIONS, "the history needs at least {MIN_ACTIONS} actions");
    let (folder, upstream, waiting) = (tempfile::tempdir()?, Process::peer(&["upstream"])?, past / PAST_PER_WAITING);
    eprintln!("Writing {past} past actions and {waiting} waiting.");
    let start = seed(folder.path(), &upstream, past).await?;
    let gate = start_gate(folder.path(), &upstream)?;
    let card = format!("/actions/{}", add_recent_calls(&gate.url, waiting).await?);

    let (client, url) = (transfer::client_builder(&gate.url.parse()?).build()?, &gate.url);
    let signed_in =
        client.post(format!("{url}/signin/token")).header(ORIGIN, url).body(format!("token={REVIEWER}")).send().await?;
    let cookie =
        signed_in.headers().get(SET_COOKIE).context("no cookie")?.to_str()?.split(';').next().unwrap_or_default();
    let load = async |path: &str| {
        let response = client.get(format!("{url}{path}")).header(COOKIE, cookie).send().await?;
        anyhow::Ok(response.error_for_status()?.text().await?)
    };
    let review = load("/review").await?;
    let diff = review.split('"').find(|part| part.starts_with("/review/suggestions/")).context("no suggestion")?;
    let [since, until] = [50, 51].map(|days| start.plus_millis(days * seeded::DAY_MS));

    // Each page comes with a text that shows that it has its content.
    let pages = [
        ("The inbox", "/", "/actions/"),
        ("In doubt", "/doubts", "In doubt"),
        ("The page of one call", &card, "Fingerprint"),
        ("The form that edits it", &format!("{card}/edit"), "buyer@example.com"),
        ("The oldest run", "/runs/past-00000000", "/actions/"),
        (&format!("A run of {CALLS_PER_RUN} calls"), "/runs/judged-0", "/actions/"),
        ("The page that undoes a run", "/runs/sampled-0/undo", "/actions/"),
        ("History", "/history", "/actions/"),
        ("History, for one agent and user", "/history?agent=agent-0&user=busy-user", "/actions/"),
        ("History, for one day", &format!("/history?since={since}&until={until}"), "/actions/"),
        ("History, filtered by a status that no call has", "/history?status=failed", "Nothing"),
        ("History, for observed calls, of which there are none", "/history?status=would_stop", "Nothing"),
        ("History, searched for words that no call has", "/history?q=parcel+nowhere", "Nothing"),
        (&format!("Review, with {JUDGED} judged calls"), "/review", "Suggested changes"),
        ("A suggestion's diff", diff, "patch -p1"),
        ("Policy", "/policy", "<svg"),
        ("Remembered approvals", "/remembered", "Remembered approvals"),
        ("Halts", "/halts", "Halt now"),
        ("Sign in", "/signin", "Use a token"),
    ];
    let mut highest = 0_f64;
    println!("| Page | Median, ms | Slowest, ms |\n|---|---|---|");
    for (name, path, wanted) in pages {
        let mut times = Vec::new();
        for _ in 0..LOADS {
            let start = Instant::now();
            let page = load(path).await?;
            times.push(start.elapsed());
            ensure!(page.contains(wanted), "{path} does not have {wanted:?}");
            ensure!(
                path == "/signin" || page.contains(&format!(">{waiting}<")),
                "{path} does not count {waiting} waiting"
            );
        }
        let [median, slowest] = [50, 100].map(|percent| percentile_ms(&times, percent));
        println!("| {name} | {median:.1} | {slowest:.1} |");
        highest = highest.max(median);
    }
    println!();
    Ok(vec![Goal::amount("The slowest page, median", highest, " ms", AtMost(50.0))])
}

fn start_gate(folder: &Path, upstream: &Process) -> Result<Process> {
    desk::write_tokens(folder)?;
    let policy = desk::policy(&upstream.url).replace("[reviewer]", "[reviewer, admin]") + MORE_POLICY;
    Process::gate(folder, &policy, &[("TRAINSTOP_KEY", desk::KEY)])
}

/// Makes one real call, and fills the store with copies of it. Returns the time of the oldest copy.
async fn seed(folder: &Path, upstream: &Process, count: usize) -> Result<Timestamp> {
    let gate = start_gate(folder, upstream)?;
    Agent::connect(&gate.url, Call::SideEffect).await?.call().await?;
    drop(gate);
    let (key, location) = (RootKey::parse(desk::KEY, "the key")?, Location::Folder(folder.join("state")));
    let template = seeded::latest_action(&ReadOnlyStore::open(&location, Some(&key))?)?;
    tokio::task::spawn_blocking(move || seeded::seed(&location, &key, &template, count)).await?
}

/// Makes calls that are approved, calls that are sampled, and calls that wait. Returns the id of one that waits.
async fn add_recent_calls(url: &str, waiting: usize) -> Result<String> {
    let mut connection = Connection::open(url).await?;
    let mut post = async |path: &str, token: &str, body: Value| {
        anyhow::Ok(serde_json::from_slice::<Value>(connection.post(path, &bearer(token), &body.to_string()).await?)?)
    };
    let text = |of: &Value, name: &str| {
        of.get(name).and_then(Value::as_str).map(str::to_owned).with_context(|| format!("{of} has no {name}"))
    };
    let (mut token, mut id) = (String::new(), String::new());
    for (stage, count) in [("judged", JUDGED), ("sampled", CALLS_PER_RUN), ("waiting", waiting)] {
        for number in 0..count {
            if number.is_multiple_of(CALLS_PER_RUN) {
                let run = format!("{stage}-{}", number / CALLS_PER_RUN);
                let run = json!({ "agent": desk::AGENT, "run_id": run, "task": desk::TASK });
                token = text(&post("/v1/runs", HOST, run).await?, "token")?;
            }
            let call = match stage {
                "judged" => json!({ "tool": "pay", "arguments": { "amount": 101 + number } }),
                "sampled" => json!({ "tool": "pay", "arguments": { "amount": number } }),
                _ => json!({ "tool": desk::NEEDS_APPROVAL, "arguments": desk::arguments(&desk::new_ticket()) }),
            };
            let action = post("/v1/actions", &token, call).await?;
            id = text(&action, "id")?;
            if stage == "judged" {
                let vote = json!({ "decision": "approve", "fingerprint": text(&action, "fingerprint")? });
                post(&format!("/v1/actions/{id}/votes"), REVIEWER, vote).await?;
            }
        }
    }
    Ok(id)
}
