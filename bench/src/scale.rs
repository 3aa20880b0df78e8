//! Compares a gate that has a long history with a gate that has an empty store: call latency, startup time and idle
//! memory.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::agent::Call;
use crate::desk;
use crate::goals::Bound::AtMost;
use crate::goals::{Goal, percentile_ms};
use crate::history::History;
use crate::http::Connection;
use crate::metrics::Metrics;
use crate::processes::Process;
use crate::rounds::{Contender, LOADS, RoundPlan};
use crate::soak::{IDLE_GOAL_MIB, idle_mib};

const STARTS: usize = 11;

pub async fn run(past: usize) -> Result<Vec<Goal>> {
    let (empty, upstream) = (tempfile::tempdir()?, Process::peer(&["upstream"])?);
    let History { folder: full, waiting } = History::of(past, &upstream).await?;
    println!("The full store has {past} past actions and {waiting} waiting.\n");

    let mut stores = [("empty", empty.path(), Vec::new()), ("full", &full, Vec::new())];
    for _ in 0..STARTS {
        for (_, folder, times) in &mut stores {
            times.push(time_to_ready(folder, &upstream).await?);
        }
    }
    let gates @ [empty_gate, full_gate] =
        &[desk::gate(empty.path(), &upstream, &[])?, desk::gate(&full, &upstream, &[])?];
    let mut goals = Vec::new();
    println!("| Store | Ready: median, ms | Slowest, ms | Idle, MiB |\n|---|---|---|---|");
    for ((name, _, times), gate) in stores.iter().zip(gates) {
        let (median, slowest, idle) = (percentile_ms(times, 50), percentile_ms(times, 100), idle_mib(gate).await?);
        println!("| The {name} one | {median:.1} | {slowest:.1} | {idle:.1} |");
        goals.push(Goal::amount(&format!("Ready, on the {name} store"), median, " ms", AtMost(50.0)));
        goals.push(Goal::amount(&format!("Memory, idle on the {name} store"), idle, " MiB", AtMost(IDLE_GOAL_MIB)));
    }
    println!();

    let calls = [("Read", Call::Read), ("Side effect", Call::SideEffect), ("Propose, approve, resume", Call::Approved)];
    let mut pairs = calls.map(|(name, call)| {
        [("empty", empty_gate), ("full", full_gate)]
            .map(|(store, gate)| Contender::server(&format!("{name}, {store} store"), gate, call))
    });
    // Keep this measurement short, because every call adds to the store that is meant to be empty.
    RoundPlan { rounds: 10, ..RoundPlan::QUICK }.measure(&mut Vec::from_iter(pairs.iter_mut().flatten())).await?;
    let metrics = Metrics::of(&full_gate.url).await?;
    metrics.ensure_checked()?;
    ensure!(metrics.waiting()? >= waiting, "fewer than {waiting} actions still wait: delete {}", full.display());
    let (few, many) = (Metrics::of(&empty_gate.url).await?.calls(), metrics.calls());
    println!("The measurement added {few} actions to the empty store and {many} to the full one.\n");

    let [_, load] = LOADS;
    for ((name, _), [empty, full]) in calls.iter().zip(&pairs) {
        let (alone, loaded) = (
            format!("{name}, p50, full store against empty"),
            format!("{name}, calls per second at {load} connections, empty store against full"),
        );
        goals.push(Goal::ratio(&alone, full.p50_ms(), empty.p50_ms(), AtMost(1.2)));
        goals.push(Goal::ratio(&loaded, empty.calls_per_second(load), full.calls_per_second(load), AtMost(1.2)));
    }
    Ok(goals)
}

/// Measures the time from starting the gate until `/readyz` responds. The previous gate in this folder was killed, as
/// in a crash, and the store's files may still be in the operating system's cache.
async fn time_to_ready(folder: &Path, upstream: &Process) -> Result<Duration> {
    desk::write_tokens(folder)?;
    let start = Instant::now();
    let gate = desk::gate(folder, upstream, &[])?;
    Connection::open(&gate.url).await?.get("/readyz", "").await?;
    Ok(start.elapsed())
}
