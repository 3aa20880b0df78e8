//! Measures what the hooks, the sandbox and the snapshots together add to a coding agent's command, and whether a build
//! is slower inside the sandbox.

mod host;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use self::host::{CommandTimes, ScriptedHost};
use crate::goals::Bound::AtMost;
use crate::goals::{Goal, percentile, percentile_ms};

/// The number of files in each repository, with the milliseconds that confinement may add to a command there.
const REPOSITORIES: [(usize, f64); 2] = [(1000, 40.0), (50_000, 150.0)];
const FILES_IN_FOLDER: usize = 10;
const COMMANDS: usize = 100;
const BUILDS: usize = 3;
/// The pause between two commands. A model takes longer than this to answer.
const THINKING_TIME: Duration = Duration::from_millis(500);

/// Runs each job at `percent` of its full size.
pub fn run(percent: usize) -> Result<Vec<Goal>> {
    let sized = |full: usize| (full * percent / 100).max(1);
    println!(
        "| Files | Directly, ms | Hook before, ms | Wrapper, ms | Hooks after, ms | Added, p50, ms | Added, p90, ms | \
         Start and first command, ms |\n|---|---|---|---|---|---|---|---|"
    );
    let mut goals = Vec::new();
    for (files, most_ms) in REPOSITORIES {
        let name = format!("Time that confinement adds to a command, with {} files", sized(files));
        goals.push(Goal::amount(&name, time_commands(sized(files), sized(COMMANDS))?, " ms", AtMost(most_ms)));
    }
    // A smaller run builds one small dependency instead of the core with all of them.
    goals.push(time_builds(if percent < 100 { "httparse" } else { "trainstop-core" }, sized(BUILDS))?);
    Ok(goals)
}

/// Runs a trivial command both ways, with one file changed each time. Returns the median of the added milliseconds.
fn time_commands(files: usize, commands: usize) -> Result<f64> {
    let mut host = ScriptedHost::new(&[])?;
    for number in 0..files {
        write_source(&host.project, number, 0)?;
    }
    let starting = host.begin()?;
    let (mut direct, mut confined) = (Vec::new(), Vec::new());
    for round in 1..=commands {
        std::thread::sleep(THINKING_TIME);
        write_source(&host.project, round * 7919 % files, round)?;
        let line = format!("echo {round}");
        direct.push(host.run_directly(&line)?);
        confined.push(host.run_confined(&line)?);
    }
    let part = |of: fn(&CommandTimes) -> Duration, rank| percentile_ms(&Vec::from_iter(confined.iter().map(of)), rank);
    let directly = percentile_ms(&direct, 50);
    let [added, slow] = [50, 90].map(|rank| part(CommandTimes::total, rank) - directly);
    let (before, wrapper) = (part(|it| it.hook_before, 50), part(|it| it.wrapper, 50));
    let (after, first) = (part(|it| it.hooks_after, 50), starting.as_millis());
    println!(
        "| {files} | {directly:.1} | {before:.1} | {wrapper:.1} | {after:.1} | {added:.1} | {slow:.1} | {first} |"
    );
    Ok(added)
}

/// Writes a source file of about 2 kB, three folders deep.
fn write_source(project: &Path, number: usize, version: usize) -> Result<()> {
    let folder = number / FILES_IN_FOLDER;
    let folder = project.join(format!("src/part{}/module{folder}", folder / 50));
    fs::create_dir_all(&folder)?;
    let text = format!("pub const VALUE_{number}: usize = {version};\n").repeat(60);
    Ok(fs::write(folder.join(format!("file{number}.rs")), text)?)
}

/// Builds one package of a copy of this workspace from nothing, in turns outside and inside the sandbox.
fn time_builds(package: &str, builds: usize) -> Result<Goal> {
    let toolchain = Path::new(env!("CARGO")).ancestors().nth(2).context("cargo is in no toolchain")?;
    let usual_home = || Some(std::env::home_dir()?.join(".cargo"));
    let cargo_home = std::env::var_os("CARGO_HOME").map(PathBuf::from).or_else(usual_home).context("no home folder")?;
    let mut host = ScriptedHost::new(&[toolchain, &cargo_home])?;
    copy_workspace(&host.project)?;
    host.begin()?;

    let (programs, cargo_home) = (toolchain.join("bin"), cargo_home.display());
    let variables = format!(r#"PATH="{}:$PATH" CARGO_HOME="{cargo_home}""#, programs.display());
    let line = format!("{variables} cargo build --quiet --offline --locked --target-dir target --package {package}");
    let (mut outside, mut inside) = (Vec::new(), Vec::new());
    // The first build outside is not counted, because it brings the compiler and the sources into memory.
    host.run_directly(&line)?;
    for _ in 0..builds {
        fs::remove_dir_all(host.project.join("target"))?;
        outside.push(host.run_directly(&line)?.as_secs_f64());
        fs::remove_dir_all(host.project.join("target"))?;
        inside.push(host.run_confined(&line)?.total().as_secs_f64());
    }
    let (outside, inside) = (percentile(outside, 50), percentile(inside, 50));
    println!("\n| Build | Outside, s | Inside, s |\n|---|---|---|\n| `{package}` | {outside:.2} | {inside:.2} |\n");
    Ok(Goal::ratio("A build inside the sandbox, against outside", Some(inside), Some(outside), AtMost(1.05)))
}

fn copy_workspace(project: &Path) -> Result<()> {
    let mut copy = Command::new("git");
    copy.args(["checkout-index", "--all", &format!("--prefix={}/", project.display())]);
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("the benchmarks are in no workspace")?;
    ensure!(copy.current_dir(workspace).status()?.success(), "git could not copy the workspace");
    Ok(())
}
