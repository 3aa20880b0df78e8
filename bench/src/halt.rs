//! Checks that a halt binds three nodes from its commit on: no call that is proposed after the halt's answer may run.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use serde_json::json;

use crate::agent::{Agent, Call, field};
use crate::desk;
use crate::goals::Bound::AtMost;
use crate::goals::{Goal, percentile_ms};
use crate::http::{Connection, bearer};
use crate::processes::Process;

const NODES: usize = 3;
/// The number of calls that each agent proposes after each halt has been answered.
const LATE_CALLS: usize = 3;
/// How long the agents call before each halt.
const LEAD_TIME: Duration = Duration::from_millis(50);

pub async fn run(rounds: usize) -> Result<Vec<Goal>> {
    let database = desk::database_url().context("this needs PostgreSQL; run it under scripts/with-postgres")?;
    let upstream = Process::peer(&["upstream"])?;
    let folders = (0..NODES).map(|_| tempfile::tempdir()).collect::<Result<Vec<_>, _>>()?;
    let nodes = folders.iter().map(|folder| desk::gate_with_admin(folder.path(), &upstream, Some(&database)));
    let nodes = nodes.collect::<Result<Vec<_>>>()?;
    let agents =
        nodes.iter().flat_map(|node| [Call::Read, Call::SideEffect].map(|call| Agent::connect(&node.url, call)));
    let mut agents = try_join_all(agents).await?;

    let (admin, order) = (bearer(desk::REVIEWER), json!({ "agent": desk::AGENT, "reason": "A drill" }).to_string());
    let (mut times, mut ran_late) = (Vec::new(), 0);
    for node in nodes.iter().cycle().take(rounds) {
        // Every agent's calls must run before the halt, or their refusal after it would show nothing.
        try_join_all(agents.iter_mut().map(Agent::call)).await?;
        let (mut connection, is_answered) = (Connection::open(&node.url).await?, Cell::new(false));
        let halting = async {
            tokio::time::sleep(LEAD_TIME).await;
            let start = Instant::now();
            let id = field(connection.post("/v1/halts", &admin, &order).await?, "id")?.to_owned();
            is_answered.set(true);
            times.push(start.elapsed());
            anyhow::Ok(id)
        };
        let calling = try_join_all(agents.iter_mut().map(|agent| call_through_halt(agent, &is_answered)));
        let (id, late) = tokio::try_join!(halting, calling)?;
        ran_late += late.into_iter().sum::<usize>();
        connection.post(&format!("/v1/halts/{id}/end"), &admin, "{}").await?;
    }
    let (late, [median, slowest]) = (rounds * agents.len() * LATE_CALLS, [50, 100].map(|it| percentile_ms(&times, it)));
    println!("| Halts | Answered in: median, ms | Slowest, ms | Calls proposed after the answer | Of those, ran |");
    println!("|---|---|---|---|---|\n| {rounds} | {median:.1} | {slowest:.1} | {late} | {ran_late} |\n");
    Ok(vec![Goal::amount("Calls that ran after a halt's answer, on three nodes", ran_late as f64, "", AtMost(0.0))])
}

/// Calls without a pause until the halt has been answered, and a few times more. Returns how many of those last ran.
async fn call_through_halt(agent: &mut Agent, is_answered: &Cell<bool>) -> Result<usize> {
    let (mut late, mut ran_late) = (0, 0);
    while late < LATE_CALLS {
        let is_late = is_answered.get();
        late += usize::from(is_late);
        match agent.call().await {
            Ok(_) => ran_late += usize::from(is_late),
            Err(error) => ensure!(error.to_string().contains("halted"), "a call failed for another reason: {error}"),
        }
    }
    Ok(ran_late)
}
