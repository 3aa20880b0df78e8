//! Makes sure that the running program has a lasting path, before `init` writes that path into someone's settings.

use std::path::Path;

use anyhow::{Result, bail};

/// The file with which uv, pipx and other programs mark a folder whose contents may be deleted.
const CACHE_MARKER: &str = "CACHEDIR.TAG";

/// Fails if the program runs from a temporary environment of `uvx` or `pipx run`.
pub fn require_lasting_path() -> Result<()> {
    let program = std::env::current_exe()?;
    if let Some(cache) = cache_holding(&program) {
        bail!(
            "this copy of trainstop is in the cache {}, which may be emptied at any time, and your agents would start it from there. Nothing was changed. Install the same package with `uv tool install` or `pipx install`, and then run this command again",
            cache.display()
        );
    }
    Ok(())
}

/// Returns the cache that holds the program's Python environment. The environment's own marker says nothing, because uv
/// and newer Pythons put one in lasting environments too. Cargo's `target` folder has a marker, and is no environment.
fn cache_holding(program: &Path) -> Option<&Path> {
    let environment = program.ancestors().nth(2).filter(|folder| folder.join("pyvenv.cfg").exists())?;
    environment.ancestors().skip(1).take(2).find(|folder| folder.join(CACHE_MARKER).exists())
}
