//! Compares a gate that exports no spans with gates whose collector is dead or hangs: calls, start, stop and memory.

use std::net::TcpListener;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::agent::Call;
use crate::desk;
use crate::goals::Bound::AtMost;
use crate::goals::Goal;
use crate::processes::Process;
use crate::rounds::{Contender, RoundPlan};

pub async fn run(pace: RoundPlan) -> Result<Vec<Goal>> {
    let upstream = Process::peer(&["upstream"])?;
    // One socket is bound and never listens, so connections are refused. The other listens and never answers.
    let (dead, hanging) = (tokio::net::TcpSocket::new_v4()?, TcpListener::bind("127.0.0.1:0")?);
    dead.bind(([127, 0, 0, 1], 0).into())?;
    let collectors = [("no", None), ("a dead", Some(dead.local_addr()?)), ("a hanging", Some(hanging.local_addr()?))];

    let (folder, mut gates) = (tempfile::tempdir()?, Vec::new());
    for (name, address) in collectors {
        let own_folder = folder.path().join(name);
        std::fs::create_dir(&own_folder)?;
        let endpoint = address.map(|address| format!("http://{address}")).unwrap_or_default();
        let start = Instant::now();
        let gate = desk::gate(&own_folder, &upstream, &[("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoint)])?;
        gates.push((name, gate, start.elapsed()));
    }

    let mut goals = Vec::new();
    for (kind, call) in [("Read", Call::Read), ("Side effect", Call::SideEffect)] {
        let label = |name| format!("{kind}, with {name} collector");
        let mut all = Vec::from_iter(gates.iter().map(|(name, gate, _)| Contender::server(&label(name), gate, call)));
        pace.measure(&mut Vec::from_iter(&mut all)).await?;
        let without = all.first().and_then(Contender::p50_ms);
        for ((name, ..), with) in gates.iter().zip(&all).skip(1) {
            goals.push(Goal::ratio(
                &format!("{}, p50, against none", label(name)),
                with.p50_ms(),
                without,
                AtMost(1.2),
            ));
        }
    }

    println!("| Collector | Start, ms | Memory at the end, MiB | Stop, ms |\n|---|---|---|---|");
    for (name, gate, started_in) in &mut gates {
        let (memory, start) = (gate.resident_mib()?, Instant::now());
        Command::new("/bin/sh").args(["-c", &format!("kill -TERM {}", gate.child.id())]).status()?;
        ensure!(gate.child.wait()?.success(), "the gate with {name} collector did not stop cleanly");
        let [started, stopped] = [*started_in, start.elapsed()].map(|time| time.as_secs_f64() * 1e3);
        println!("| With {name} collector | {started:.0} | {memory:.1} | {stopped:.0} |");
    }
    println!();
    Ok(goals)
}
