//! Times how soon `/readyz` fails when an idle gate's database freezes, and checks that heavy load does not fail it.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::Url;
use trainstop_mcp::transfer;

use crate::agent::Call;
use crate::desk::{self, DATABASE, KEY};
use crate::goals::Bound::AtMost;
use crate::goals::{Goal, percentile_ms};
use crate::processes::Process;
use crate::rounds::{Contender, RoundPlan};

const POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_WAIT: Duration = Duration::from_secs(30);

/// Whether the relay in front of the database holds back everything that it receives.
static IS_FROZEN: AtomicBool = AtomicBool::new(false);

pub async fn run(freezes: u32) -> Result<Vec<Goal>> {
    let database = std::env::var(DATABASE).with_context(|| format!("this benchmark needs {DATABASE}"))?;
    let database = start_relay(database.parse()?)?;
    let (folder, upstream) = (tempfile::tempdir()?, Process::peer(&["upstream"])?);
    let variables = [("TRAINSTOP_DATABASE", database.as_str()), ("TRAINSTOP_KEY", KEY)];
    let gate = desk::gate(folder.path(), &upstream, &variables)?;
    let url: Url = format!("{}/readyz", gate.url).parse()?;
    let client = transfer::client_builder(&url).timeout(MAX_WAIT).build()?;
    let is_ready = async || {
        tokio::time::sleep(POLL_INTERVAL).await;
        anyhow::Ok(client.get(url.clone()).send().await?.status().is_success())
    };

    let (mut failed_in, mut recovered_in) = (Vec::new(), Vec::new());
    for round in 0..freezes {
        // Each freeze falls at another point between the gate's own questions to the database.
        tokio::time::sleep(Duration::from_secs(1) * round / freezes).await;
        for (is_frozen, times) in [(true, &mut failed_in), (false, &mut recovered_in)] {
            IS_FROZEN.store(is_frozen, Ordering::Relaxed);
            let start = Instant::now();
            while is_ready().await? == is_frozen {
                ensure!(start.elapsed() < MAX_WAIT, "/readyz did not change its answer");
            }
            times.push(start.elapsed());
        }
    }
    println!("| /readyz | Median, ms | Slowest, ms |\n|---|---|---|");
    for (name, times) in [("Fails", &failed_in), ("Recovers", &recovered_in)] {
        println!("| {name} | {:.0} | {:.0} |", percentile_ms(times, 50), percentile_ms(times, 100));
    }
    println!();

    let (mut load, mut failures) = (Contender::server("Side effects meanwhile", &gate, Call::SideEffect), 0_u32);
    let probing = async {
        loop {
            failures += u32::from(!is_ready().await.unwrap_or(false));
        }
    };
    let mut contenders = [&mut load];
    tokio::select! {
        measured = RoundPlan::QUICK.measure(&mut contenders) => measured?,
        () = probing => {}
    }
    Ok(vec![
        Goal::amount("/readyz fails after a freeze, slowest", percentile_ms(&failed_in, 100), " ms", AtMost(3000.0)),
        Goal::amount("Probes that fail under load", failures.into(), "", AtMost(0.0)),
    ])
}

/// Starts a relay to the database, and returns the URL that leads through it.
fn start_relay(mut database: Url) -> Result<Url> {
    let (server, listener) = (database.socket_addrs(|| Some(5432))?, TcpListener::bind("127.0.0.1:0")?);
    database.set_host(Some("127.0.0.1"))?;
    database.set_port(Some(listener.local_addr()?.port())).map_err(|()| anyhow!("{DATABASE} names no host"))?;
    thread::spawn(move || -> io::Result<()> {
        loop {
            let (near, far) = (listener.accept()?.0, TcpStream::connect(&*server)?);
            for (from, to) in [(near.try_clone()?, far.try_clone()?), (far, near)] {
                thread::spawn(move || relay(from, to));
            }
        }
    });
    Ok(database)
}

fn relay(mut from: TcpStream, mut to: TcpStream) -> io::Result<()> {
    to.set_nodelay(true)?;
    let mut buffer = vec![0; 64 << 10];
    while let length @ 1.. = from.read(&mut buffer)? {
        while IS_FROZEN.load(Ordering::Relaxed) {
            thread::sleep(POLL_INTERVAL);
        }
        to.write_all(buffer.split_at(length).0)?;
    }
    to.shutdown(std::net::Shutdown::Write)
}
