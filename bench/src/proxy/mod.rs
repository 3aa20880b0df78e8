//! Measures what the sandbox's proxy adds to a read, a download and an `npm install`. Each job runs both directly and in
//! a real `trainstop sandbox`, against the same TLS server on loopback.

pub mod client;
mod packages;
pub mod server;
mod site;

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use self::site::{Route, Site};
use crate::goals::Bound::{AtLeast, AtMost};
use crate::goals::{Goal, percentile, percentile_ms};

/// The credential that the gate adds to each request. The server repeats it in the text that it serves.
const CREDENTIAL: &str = "bench_Zq7x0PLm4Tt9VwB2nK8sYd1Ae6Hj3Uc5Rg";
/// The number of times that each route takes its turn at the reads and the installs.
const ROUNDS: usize = 5;
const READS: usize = 2000;
const DOWNLOAD_MB: usize = 1000;
const PACKAGES: usize = 500;

/// Runs each job at `percent` of its full size.
pub fn run(percent: usize) -> Result<Vec<Goal>> {
    let sized = |full: usize| (full * percent / 100).max(1);
    let mut goals = vec![time_reads(sized(READS))?];
    goals.extend(time_downloads(sized(DOWNLOAD_MB))?);
    goals.push(time_installs(sized(PACKAGES))?);
    Ok(goals)
}

fn time_reads(count: usize) -> Result<Goal> {
    let site = Site::start(0)?;
    let url = site.url("/files/small");
    let [direct, proxied] = in_turns(|route| {
        let printed = site.run_client(route, &["read", &url, &count.to_string()])?.printed;
        Ok(serde_json::from_str::<Vec<Duration>>(&printed)?)
    })?
    .map(|rounds| rounds.concat());

    println!("| {} reads on kept connections | p50, ms | p99, ms |\n|---|---|---|", count * ROUNDS);
    for (name, times) in [("Directly", &direct), ("From the sandbox", &proxied)] {
        println!("| {name} | {:.2} | {:.2} |", percentile_ms(times, 50), percentile_ms(times, 99));
    }
    println!();
    let added = percentile_ms(&proxied, 50) - percentile_ms(&direct, 50);
    Ok(Goal::amount("Time that the proxy adds to a read", added, " ms", AtMost(1.0)))
}

/// Downloads a tenth of `full_mb` and then all of it, so that the two peaks show whether memory grows with the size.
fn time_downloads(full_mb: usize) -> Result<Vec<Goal>> {
    println!(
        "| Download | Directly, MB/s | From the sandbox, MB/s | Peak memory of the gate, MiB | Of the sandbox, MiB |"
    );
    println!("|---|---|---|---|---|");
    let mut goals = Vec::new();
    for (kind, name) in [("archive", "an archive"), ("text", "scrubbed text")] {
        let site = Site::start(0)?;
        let measure = |mb: usize| {
            let url = site.url(&format!("/files/{kind}/{mb}"));
            let download = |route| {
                let finished = site.run_client(route, &["download", &url])?;
                let (bytes, seconds, shows_credential): (usize, f64, bool) = serde_json::from_str(&finished.printed)?;
                ensure!(bytes == mb * server::MB, "only {bytes} bytes of {url} arrived");
                ensure!(shows_credential == (kind == "text" && route == Route::Direct), "{url} was scrubbed wrongly");
                anyhow::Ok((mb as f64 / seconds, finished.peak_mib))
            };
            let ((direct, _), (rate, sandbox_mib)) = (download(Route::Direct)?, download(Route::Sandbox)?);
            let gate_mib = site.gate_peak_mib()?;
            println!("| {mb} MB of {name} | {direct:.0} | {rate:.0} | {gate_mib:.1} | {sandbox_mib:.1} |");
            anyhow::Ok((rate, gate_mib + sandbox_mib))
        };
        let ((_, small_mib), (rate, full_mib)) = (measure(full_mb.div_ceil(10))?, measure(full_mb)?);
        goals.push(Goal::amount(&format!("Download of {name}"), rate, " MB/s", AtLeast(200.0)));
        let growth = format!("Memory for ten times as much of {name}");
        goals.push(Goal::ratio(&growth, Some(full_mib), Some(small_mib), AtMost(1.25)));
    }
    println!();
    Ok(goals)
}

/// Times whole installs with an empty cache. In the sandbox, that includes starting the sandbox.
fn time_installs(packages: usize) -> Result<Goal> {
    let site = Site::start(packages)?;
    let registry = format!("--registry={}", site.url("/npm/"));
    let npm = ["npm", "install", &registry, "--cache=cache", "--no-audit", "--no-fund", "--no-update-notifier"];
    let [direct, proxied] = in_turns(|route| {
        let folder = tempfile::tempdir()?;
        let manifest = json!({ "name": "app", "dependencies": { packages::name(0): "^1.0.0" } });
        std::fs::write(folder.path().join("package.json"), manifest.to_string())?;
        let seconds = site.run(route, folder.path(), &npm)?.seconds;
        let is_installed =
            |number| folder.path().join("node_modules").join(packages::name(number)).join("index.js").exists();
        ensure!((0..packages).all(is_installed), "npm did not install every package");
        Ok(seconds)
    })?;

    println!("| `npm install` of {packages} packages | Median, s | Slowest, s |\n|---|---|---|");
    for (name, seconds) in [("Directly", &direct), ("From the sandbox", &proxied)] {
        println!("| {name} | {:.2} | {:.2} |", percentile(seconds.clone(), 50), percentile(seconds.clone(), 100));
    }
    println!();
    let (direct, proxied) = (percentile(direct, 50), percentile(proxied, 50));
    Ok(Goal::ratio("An install, against its direct time", Some(proxied), Some(direct), AtMost(1.3)))
}

/// Runs a job directly and in the sandbox by turns, so that a busy moment of the machine slows both. Returns the direct
/// results, and then the sandbox's.
fn in_turns<T>(job: impl Fn(Route) -> Result<T>) -> Result<[Vec<T>; 2]> {
    let (mut direct, mut proxied) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        direct.push(job(Route::Direct)?);
        proxied.push(job(Route::Sandbox)?);
    }
    Ok([direct, proxied])
}
