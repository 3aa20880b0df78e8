//! trainstop's benchmarks. `bench/run` builds and starts this.

mod checks;
mod hook;
mod latency;
mod pages;
mod peers;
mod provenance;
mod record;

use anyhow::{Result, bail};

/// The program's own, so that the relays and the checks are measured on the same one.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Vec::from_iter(std::env::args().skip(1));
    match Vec::from_iter(args.iter().map(String::as_str)).as_slice() {
        [] => {
            checks::run()?;
            println!();
            provenance::run()?;
            println!();
            pages::run().await?;
            println!();
            hook::run()?;
            println!();
            latency::run().await
        }
        ["checks"] => checks::run(),
        ["provenance"] => provenance::run(),
        ["pages"] => pages::run().await,
        ["hook"] => hook::run(),
        ["record"] => record::run().await,
        ["latency"] => latency::run().await,
        ["peer", role, rest @ ..] => peers::serve(role, rest).await,
        _ => bail!("usage: bench/run [checks | provenance | pages | hook | latency | record]"),
    }
}
