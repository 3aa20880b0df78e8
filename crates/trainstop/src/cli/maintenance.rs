//! The commands that maintain the store: `trainstop backup`, `trainstop rotate-key` and `trainstop migrate`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use trainstop_engine::store_location;
use trainstop_store::{Location, ReadOnlyStore, RootKey};

use crate::console::options::GlobalOptions;
use crate::console::terminal::print_stdout;

pub fn back_up(file: &Path, options: &GlobalOptions) -> Result<()> {
    let settings = options.settings()?;
    store_location(&settings).back_up(file)?;
    // The root key is checked only after the copy is made. A backup is useful even if the key is missing here, because
    // the key may be kept somewhere else.
    ReadOnlyStore::open(&store_location(&settings), settings.key.as_ref())
        .with_context(|| format!("{} was written, but it cannot be restored without its root key", file.display()))?;
    Ok(print_stdout(&format!(
        "Wrote {}. It does not hold the root key, which a restore needs too. Its events are not encrypted.",
        file.display()
    ))?)
}

pub fn rotate_key(options: &GlobalOptions) -> Result<()> {
    let settings = options.settings()?;
    let new =
        std::env::var("TRAINSTOP_NEW_KEY").ok().map(|key| RootKey::parse(&key, "TRAINSTOP_NEW_KEY")).transpose()?;
    ensure!(
        settings.key.is_none() || new.is_some(),
        "the key comes from TRAINSTOP_KEY, so give the new one in TRAINSTOP_NEW_KEY"
    );
    store_location(&settings).rotate_key(settings.key.as_ref(), new.as_ref())?;
    let next = if new.is_some() {
        "Start the gate with the new key in TRAINSTOP_KEY."
    } else {
        "The key file has the new key, and the old one is beside it, in a file whose name starts with key.old-."
    };
    Ok(print_stdout(&format!("The store is sealed anew. {next} Backups made before now still need the old one."))?)
}

pub fn migrate(options: &GlobalOptions) -> Result<()> {
    let settings = options.settings()?;
    let database = settings.database.as_ref().context("name the database to move the store to, with --database")?;
    let events = Location::migrate(&settings.state, settings.key.as_ref(), database)?;
    let key = match settings.key {
        Some(_) => "the same TRAINSTOP_KEY".to_owned(),
        None => format!("TRAINSTOP_KEY set to what is in {}", settings.state.join("key").display()),
    };
    Ok(print_stdout(&format!(
        "The store, with its {events} events, is now in {database}. Start each node with --database, and with {key}.\n\
         What is left in {} counts as a backup.",
        settings.state.display()
    ))?)
}
