//! Builds a store with many past actions and many waiting actions. The store is built once, and cached under
//! target/bench.
//!
//! The actions are real: the gate's library checks, sends and commits each of them. To fill the store quickly, the
//! calls bypass the HTTP API, and enough of them run at once to fill the writer's batches.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use trainstop_gate::{ExposeSecret, Gate, NewRun, Principal, Proposal, Settings, Status};

use crate::desk;
use crate::processes::Process;

const CALLS_PER_RUN: usize = 100;
const PAST_PER_WAITING: usize = 100;
const RUNS_AT_ONCE: usize = 256;
/// The sequence of calls that each past run repeats.
const PAST_CALLS: [&str; 4] = [desk::READ, desk::READ, desk::READ, desk::SIDE_EFFECT];

pub struct History {
    /// The folder to pass to [`desk::gate`]. Anything that a benchmark adds to the store stays there for later
    /// benchmarks.
    pub folder: PathBuf,
    pub waiting: usize,
}

impl History {
    pub async fn of(past: usize, upstream: &Process) -> Result<Self> {
        let mut recipe = DefaultHasher::new();
        (desk::policy(""), desk::arguments("").to_string(), PAST_CALLS).hash(&mut recipe);
        let folder = crate::cache_folder(&format!("history-{past}"));
        let (stamp, recipe, waiting) = (folder.join("filled"), recipe.finish().to_string(), past / PAST_PER_WAITING);
        if std::fs::read_to_string(&stamp).ok().as_ref() != Some(&recipe) {
            eprintln!("Filling {} with {past} past actions and {waiting} waiting.", folder.display());
            let start = Instant::now();
            if folder.exists() {
                std::fs::remove_dir_all(&folder)?;
            }
            std::fs::create_dir_all(&folder)?;
            std::fs::write(folder.join("trainstop.yaml"), desk::policy(&upstream.url))?;
            desk::write_tokens(&folder)?;
            // Fill the store on a multi-threaded runtime, because this program's own runtime has only one thread.
            let place = folder.clone();
            tokio::task::spawn_blocking(move || tokio::runtime::Runtime::new()?.block_on(fill(&place, past, waiting)))
                .await??;
            std::fs::write(stamp, recipe)?;
            eprintln!("That took {:.0} s. Delete the folder to have it filled again.", start.elapsed().as_secs_f64());
        }
        Ok(Self { folder, waiting })
    }
}

async fn fill(folder: &Path, past: usize, waiting: usize) -> Result<()> {
    let (config, state) = (folder.join("trainstop.yaml"), folder.join("state"));
    let gate = Gate::open(Settings { config, state, database: None, key: None, locked: false }).await?;
    let stages: [(_, _, &[_], _); 2] = [
        ("past", past, &PAST_CALLS, Status::Completed),
        ("waiting", waiting, &[desk::NEEDS_APPROVAL], Status::WaitingApproval),
    ];
    for (name, actions, tools, status) in stages {
        let runs = (0..actions.div_ceil(CALLS_PER_RUN)).map(|number| {
            let calls = tools.iter().copied().cycle().take(CALLS_PER_RUN.min(actions - number * CALLS_PER_RUN));
            tokio::spawn(play_run(gate.clone(), format!("{name}-{number}"), calls.collect(), status))
        });
        stream::iter(runs).buffer_unordered(RUNS_AT_ONCE).map(|ended| ended?).try_collect::<()>().await?;
    }
    gate.stop().await;
    Ok(())
}

async fn play_run(gate: Gate, id: String, tools: Vec<&'static str>, expected: Status) -> Result<()> {
    let run =
        NewRun { agent: desk::AGENT.into(), run_id: Some(id), task: Some(desk::TASK.into()), ..NewRun::default() };
    let (_, token) = gate.open_run(&Principal::Host("app".into()).into(), run).await?;
    let agent = gate.identify(token.expose_secret()).await?;
    for tool in tools {
        let arguments = desk::arguments(&desk::new_ticket()).as_object().cloned().unwrap_or_default();
        let answer = gate.propose(&agent, &Proposal::new(tool.to_owned(), arguments, None)?).await?;
        ensure!(answer.action.status == expected, "a call is not {expected}: {}", answer.message());
    }
    Ok(())
}
