//! Measures the latency and throughput of whole calls. It compares the gate with relays that check nothing and with
//! other products, and the gate on PostgreSQL with the gate on SQLite.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::agent::Call;
use crate::desk;
use crate::goals::Bound::{AtLeast, AtMost};
use crate::goals::Goal;
use crate::metrics::Metrics;
use crate::processes::Process;
use crate::rivals::Rivals;
use crate::rounds::{Contender, LOADS, RoundPlan};

pub async fn run(pace: RoundPlan, with_rivals: bool) -> Result<Vec<Goal>> {
    let (folder, other_folder) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let upstream = Process::peer(&["upstream"])?;
    let relay = Process::peer(&["relay", &upstream.url])?;
    let durable_relay = Process::peer(&["relay", &upstream.url, &folder.path().join("relay.db").to_string_lossy()])?;
    let gate = desk::gate(folder.path(), &upstream, &[])?;
    let postgres_gate = on_postgres(other_folder.path(), &upstream)?;
    let mut rivals = if with_rivals { Some(Rivals::start(folder.path(), &upstream).await?) } else { None };

    let mut alone = Contender::server("The upstream, with nothing between", &upstream, Call::Plain);
    let mut bare = Contender::server("A bare relay", &relay, Call::Plain);
    let mut durable = Contender::server("That relay with two SQLite commits", &durable_relay, Call::Plain);
    let mut read = Contender::server("trainstop: a read", &gate, Call::Read);
    let mut effect = Contender::server("trainstop: a side effect", &gate, Call::SideEffect);
    let mut approved = Contender::server("trainstop: propose, approve, resume", &gate, Call::Approved);
    let mut postgres = postgres_gate
        .as_ref()
        .map(|gate| Contender::server("trainstop on PostgreSQL: a side effect", gate, Call::SideEffect));
    let mut rivals = rivals.as_mut().map(|Rivals { mcp_proxy, fastmcp, langgraph }| {
        [
            Contender::server("npm `mcp-proxy`", mcp_proxy, Call::Plain),
            Contender::server("FastMCP's proxy, its upstream connection reused", fastmcp, Call::Plain),
            Contender::library("LangGraph with SqliteSaver: pause, approve, resume", langgraph),
        ]
    });

    let mut all = vec![&mut alone, &mut bare, &mut durable, &mut read, &mut effect, &mut approved];
    all.extend(postgres.iter_mut().chain(rivals.iter_mut().flatten()));
    pace.measure(&mut all).await?;
    for gate in postgres_gate.iter().chain([&gate]) {
        Metrics::of(&gate.url).await?.ensure_checked()?;
    }

    let p50 = |name, ours: &Contender, theirs: &Contender, most| {
        Goal::ratio(name, ours.p50_ms(), theirs.p50_ms(), AtMost(most))
    };
    let mut goals = vec![p50("Side effect, p50, against the two-commit relay", &effect, &durable, 2.0)];
    goals.extend(LOADS.map(|load| {
        let name = format!("Side effects per second at {load} connections, against the two-commit relay");
        Goal::ratio(&name, effect.calls_per_second(load), durable.calls_per_second(load), AtLeast(1.5))
    }));
    goals.push(p50("Read, p50, against the bare relay", &read, &bare, 3.0));
    if let Some([mcp_proxy, fastmcp, langgraph]) = &rivals {
        goals.extend([
            p50("Side effect, p50, against FastMCP's proxy", &effect, fastmcp, 0.2),
            p50("Read, p50, against `mcp-proxy`", &read, mcp_proxy, 0.35),
            p50("Propose, approve, resume, p50, against LangGraph", &approved, langgraph, 0.2),
        ]);
    }
    let [_, load] = LOADS;
    goals.push(Goal::ratio(
        &format!("Side effects per second at {load} connections, PostgreSQL against SQLite"),
        postgres.and_then(|postgres| postgres.calls_per_second(load)),
        effect.calls_per_second(load),
        AtLeast(0.5),
    ));
    Ok(goals)
}

fn on_postgres(folder: &Path, upstream: &Process) -> Result<Option<Process>> {
    let Some(url) = desk::database_url() else { return Ok(None) };
    let gate = desk::gate(folder, upstream, &[("TRAINSTOP_DATABASE", &url), ("TRAINSTOP_KEY", desk::KEY)])?;
    ensure!(!folder.join("state/trainstop.db").exists(), "the gate was given a database, but made a SQLite store");
    Ok(Some(gate))
}
