//! `trainstop backup` and `trainstop rotate-key`.

use std::path::Path;

use anyhow::{Result, ensure};
use trainstop_gate::RootKey;

use super::options::Options;
use super::terminal::say;

pub fn back_up(file: &Path, options: &Options) -> Result<()> {
    trainstop_gate::back_up(&options.state()?, file)?;
    Ok(say(&format!(
        "Wrote {}. It does not hold the root key, which a restore needs too. Its events are not encrypted.",
        file.display()
    ))?)
}

pub fn rotate_key(options: &Options) -> Result<()> {
    let settings = options.settings()?;
    let new =
        std::env::var("TRAINSTOP_NEW_KEY").ok().map(|key| RootKey::parse(&key, "TRAINSTOP_NEW_KEY")).transpose()?;
    ensure!(
        settings.key.is_none() || new.is_some(),
        "the key comes from TRAINSTOP_KEY, so give the new one in TRAINSTOP_NEW_KEY"
    );
    trainstop_gate::rotate_key(&settings.state, settings.key.as_ref(), new.as_ref())?;
    let next = if new.is_some() {
        "Start the gate with the new key in TRAINSTOP_KEY."
    } else {
        "The key file has the new key, and the old one is beside it, as key.old-TIME."
    };
    Ok(say(&format!("The store is sealed anew. {next} Backups made before now still need the old one."))?)
}
