//! Times the filters on a long history, and then times calls while one user of that history is erased.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use trainstop_store::{Database, Location, ReadOnlyStore, RootKey};

use crate::agent::{Agent, Call};
use crate::goals::Bound::AtMost;
use crate::goals::{Goal, percentile_ms};
use crate::http::{Connection, bearer};
use crate::processes::Process;
use crate::{desk, seeded};

const LOADS_OF_EACH_PAGE: usize = 11;
const CALLS_BEFORE: usize = 500;
/// The smallest history in which every filter below that should find something does.
const MIN_ACTIONS: usize = 2000;

pub async fn run(actions: usize) -> Result<Vec<Goal>> {
    ensure!(actions >= MIN_ACTIONS, "the history needs at least {MIN_ACTIONS} actions");
    let mut goals = measure("SQLite", None, actions).await?;
    if let Some(url) = desk::database_url() {
        goals.extend(measure("PostgreSQL", Some(&url), actions).await?);
    }
    Ok(goals)
}

async fn measure(store: &str, database: Option<&str>, actions: usize) -> Result<Vec<Goal>> {
    let (folder, upstream) = (tempfile::tempdir()?, Process::peer(&["upstream"])?);
    let (key, state) = (RootKey::parse(desk::KEY, "the key")?, folder.path().join("state"));
    let location = database.map(Database::parse).transpose()?.map_or(Location::Folder(state), Location::Database);

    let gate = desk::gate_with_admin(folder.path(), &upstream, database)?;
    Agent::connect(&gate.url, Call::SideEffect).await?.call().await?;
    drop(gate);
    let template = seeded::latest_action(&ReadOnlyStore::open(&location, Some(&key))?)?;
    eprintln!("Writing {actions} past actions to {store}.");
    let seeding = tokio::task::spawn_blocking(move || seeded::seed(&location, &key, &template, actions));
    let start = seeding.await??;

    let gate = desk::gate_with_admin(folder.path(), &upstream, database)?;
    let [early, late] = [10, 60].map(|days| start.plus_millis(days * seeded::DAY_MS));
    let filters = [
        ("agent=agent-0", true),
        ("agent=absent", false),
        ("tool=tool-3", true),
        ("tool=rare-tool", true),
        ("tenant=tenant-0", true),
        ("tenant=tenant-1", true),
        ("tenant=absent", false),
        ("user=busy-user", true),
        ("user=user-1", true),
        ("user=absent", false),
        ("agent=agent-0&tool=tool-13", false),
        ("tenant=tenant-0&tool=tool-13", false),
        ("tenant=tenant-0&agent=agent-1", false),
        ("user=busy-user&tenant=tenant-1", false),
        (&format!("until={early}"), true),
        (&format!("since={early}&until={late}&tenant=tenant-0&agent=agent-0&tool=tool-3"), true),
    ];
    let slowest = time_filters(store, &gate, &filters).await?;
    let (before, during) = time_erasure(store, &gate).await?;
    Ok(vec![
        Goal::amount(&format!("The slowest filter on {store}, median"), slowest, " ms", AtMost(100.0)),
        Goal::amount(
            &format!("Added to a side effect's p99 by an erasure on {store}"),
            percentile_ms(&during, 99) - percentile_ms(&before, 99),
            " ms",
            AtMost(20.0),
        ),
    ])
}

/// Times the first page of each filter, and returns the highest median. Each filter comes with whether any action fits.
async fn time_filters(store: &str, gate: &Process, filters: &[(&str, bool)]) -> Result<f64> {
    let (mut connection, mut slowest) = (Connection::open(&gate.url).await?, 0_f64);
    println!("| Filter, on {store} | Actions listed | Median, ms | Slowest, ms |\n|---|---|---|---|");
    for (filter, has_actions) in filters {
        let (mut times, mut listed) = (Vec::new(), 0);
        for _ in 0..LOADS_OF_EACH_PAGE {
            let start = Instant::now();
            let page = connection.get(&format!("/v1/actions?{filter}"), &bearer(desk::REVIEWER)).await?;
            times.push(start.elapsed());
            let page: Value = serde_json::from_slice(page)?;
            listed = page.get("items").and_then(Value::as_array).context("no items")?.len();
            let is_last = page.get("next_cursor").is_some_and(Value::is_null);
            ensure!((listed > 0) == *has_actions && (listed == 100 || is_last), "{filter} listed {listed} actions");
        }
        let [median, most] = [50, 100].map(|percent| percentile_ms(&times, percent));
        println!("| `{filter}` | {listed} | {median:.1} | {most:.1} |");
        slowest = slowest.max(median);
    }
    println!();
    Ok(slowest)
}

/// Returns the times of another user's side effects before `busy-user` is erased, and meanwhile.
async fn time_erasure(store: &str, gate: &Process) -> Result<(Vec<Duration>, Vec<Duration>)> {
    let (mut agent, mut admin) =
        (Agent::connect(&gate.url, Call::SideEffect).await?, Connection::open(&gate.url).await?);
    let (mut before, mut during, is_done) = (Vec::new(), Vec::new(), Cell::new(false));
    for _ in 0..CALLS_BEFORE {
        before.push(agent.call().await?);
    }
    let (order, start) = (json!({ "user": "busy-user", "totp": desk::totp()? }).to_string(), Instant::now());
    let erasing = async {
        let report: Value = serde_json::from_slice(admin.post("/v1/erasures", &bearer(desk::REVIEWER), &order).await?)?;
        is_done.set(true);
        anyhow::Ok((report, start.elapsed().as_secs_f64()))
    };
    let calling = async {
        while !is_done.get() {
            during.push(agent.call().await?);
        }
        anyhow::Ok(())
    };
    let ((report, seconds), ()) = tokio::try_join!(erasing, calling)?;
    let erased = report.pointer("/found/actions").and_then(Value::as_u64).unwrap_or_default();
    ensure!(erased > 0 && report.get("deferred") == Some(&json!(0)), "the user was not erased: {report}");

    println!("Erasing a user's {erased} actions on {store} took {seconds:.1} s.\n");
    println!("| Another user's side effects | Calls | p50, ms | p99, ms | Slowest, ms |\n|---|---|---|---|---|");
    for (name, times) in [("Before", &before), ("Meanwhile", &during)] {
        let [median, high, most] = [50, 99, 100].map(|percent| percentile_ms(times, percent));
        println!("| {name} | {} | {median:.1} | {high:.1} | {most:.1} |", times.len());
    }
    println!();
    Ok((before, during))
}
