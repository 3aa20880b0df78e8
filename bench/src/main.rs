//! The benchmarks of trainstop. `bench/run` builds and starts this program.

mod agent;
mod checks;
mod collector;
mod confinement;
mod desk;
mod diff;
mod find;
mod goals;
mod halt;
mod history;
mod hook;
mod http;
mod latency;
mod metrics;
mod pages;
mod paused;
mod processes;
mod provenance;
mod proxy;
mod readiness;
mod record;
mod remembered;
mod results;
mod rivals;
mod rounds;
mod scale;
mod seeded;
mod servers;
mod soak;
mod sql;
mod storage;
mod tls;

use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, bail};

use crate::goals::Goal;
use crate::rounds::RoundPlan;

const USAGE: &str = "usage: bench/run [latency [ROUNDS] | calls [ROUNDS] | scale [ACTIONS] | soak [MINUTES] | \
    storage [CALLS] | paused [CALLS] | results | collector [ROUNDS] | readiness [FREEZES] | \
    checks | sql | provenance | remembered [APPROVALS] | pages [ACTIONS] | diff [LOADS] | hook | proxy [PERCENT] | \
    confinement [PERCENT] | record [ACTIONS] | find [ACTIONS] | halt [ROUNDS]]";
/// The benchmarks that run when the command line names none.
const ALL: [&str; 14] = [
    "checks",
    "sql",
    "provenance",
    "remembered",
    "pages",
    "hook",
    "proxy",
    "confinement",
    "latency",
    "storage",
    "paused",
    "results",
    "scale",
    "soak",
];
const LONG_HISTORY: usize = 1_000_000;

/// The allocator that `trainstop` itself uses, so that the relays and the in-process checks are measured fairly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let (args, mut goals) = (Vec::from_iter(std::env::args().skip(1)), Vec::new());
    match *Vec::from_iter(args.iter().map(String::as_str)) {
        ["peer", "tls-server", certificate, packages] => proxy::server::serve(certificate, packages.parse()?).await?,
        ["client", ref rest @ ..] => proxy::client::run(rest).await?,
        ["peer", ref rest @ ..] => servers::serve(rest).await?,
        [] => {
            for name in ALL {
                println!("## {name}\n");
                let found = measure(name, None).await?;
                if found.is_empty() {
                    println!();
                }
                goals.extend(found);
            }
            println!("## Goals\n");
        }
        [name] => goals = measure(name, None).await?,
        [name, size] => goals = measure(name, Some(size)).await?,
        _ => bail!(USAGE),
    }
    if !goals.is_empty() {
        goals::print_goals(&goals);
    }
    Ok(())
}

/// Runs one benchmark, prints its tables, and returns the goals that it measured.
async fn measure(name: &str, size: Option<&str>) -> Result<Vec<Goal>> {
    let in_rounds = |pace: RoundPlan| size_or(size, pace.rounds).map(|rounds| RoundPlan { rounds, ..pace });
    match (name, size) {
        ("latency", _) => return latency::run(in_rounds(RoundPlan::FULL)?, true).await,
        ("calls", _) => return latency::run(in_rounds(RoundPlan::QUICK)?, false).await,
        ("storage", _) => return storage::run(size_or(size, 2000)?).await,
        ("paused", _) => return paused::run(size_or(size, 100)?).await,
        ("results", None) => return results::run().await,
        ("scale", _) => return scale::run(size_or(size, LONG_HISTORY)?).await,
        ("find", _) => return find::run(size_or(size, LONG_HISTORY)?).await,
        ("halt", _) => return halt::run(size_or(size, 50)?).await,
        ("collector", _) => return collector::run(in_rounds(RoundPlan::QUICK)?).await,
        ("readiness", _) => return readiness::run(size_or(size, 10)?).await,
        ("soak", _) => return soak::run(size_or(size, 10.0)?).await,
        ("proxy", _) => return proxy::run(size_or(size, 100)?),
        ("confinement", _) => return confinement::run(size_or(size, 100)?),
        ("checks", None) => checks::run()?,
        ("sql", None) => sql::run(),
        ("provenance", None) => provenance::run()?,
        ("remembered", _) => remembered::run(size_or(size, 100_000)?)?,
        ("pages", _) => return pages::run(size_or(size, 100_000)?).await,
        ("diff", _) => diff::run(size_or(size, 11)?).await?,
        ("hook", None) => hook::run()?,
        ("record", _) => record::run(size_or(size, LONG_HISTORY)?).await?,
        _ => bail!(USAGE),
    }
    Ok(Vec::new())
}

fn size_or<T: FromStr>(size: Option<&str>, default: T) -> Result<T> {
    size.map_or(Some(default), |size| size.parse().ok()).context(USAGE)
}

/// Returns the path of a folder under target/bench, which is kept between benchmark runs.
fn cache_folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("target/bench").join(name)
}
