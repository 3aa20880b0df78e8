//! Keeps a sandbox's private copy of one of git's config files. The copy has none of the real file's secrets. The
//! user's changes reach it, and of the sandbox's changes only the harmless ones return.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use trainstop_core::values::git_settings::may_return;

use super::files::{self, FileContents};
use super::git_config::{self, SettingValues};
use super::guards::{CONFIG_LINK_NAME, CONFIG_NAME, COPIES};
use super::secrets::public_git_setting;
use super::watch::{WatchedConfig, listed};

/// Any further changes return at the next inspection.
const MAX_RETURNED_KEYS: usize = 50;

pub(super) struct ConfigCopy {
    real: PathBuf,
    copy: PathBuf,
    /// The real file and the copy, as they were when nothing was last left to do.
    reconciled: Option<(FileContents, FileContents)>,
    /// What the sandbox was last shown of the real file.
    shown: SettingValues,
    /// The remotes that the sandbox added.
    added_remotes: BTreeSet<String>,
    /// The keys that stay in the copy, and that the agent has been told about.
    noted: BTreeSet<String>,
}

impl ConfigCopy {
    pub fn new(real: &Path, copies: &Path, number: usize) -> io::Result<Self> {
        let folder = copies.join(number.to_string());
        let inside = Path::new(COPIES).join(number.to_string()).join(CONFIG_NAME);
        files::replace(&folder.join(CONFIG_LINK_NAME), &FileContents::Link(inside))?;
        let (real, copy) = (real.to_owned(), folder.join(CONFIG_NAME));
        let (shown, added_remotes, noted) = Default::default();
        Ok(Self { real, copy, reconciled: None, shown, added_remotes, noted })
    }

    /// Brings the two files into step. Returns a note if some of the sandbox's changes stay in the copy.
    pub fn reconcile(&mut self, real: &WatchedConfig) -> io::Result<Option<String>> {
        let copy = files::read(&self.copy);
        if self
            .reconciled
            .as_ref()
            .is_some_and(|(old, old_copy)| *old == real.version && Some(old_copy) == copy.as_ref())
        {
            return Ok(None);
        }
        // A copy that the sandbox has broken is made again.
        let parsed = copy.as_ref().and_then(|copy| git_config::parse(&copy.text()?));
        let own = parsed.as_deref().map_or_else(|| self.shown.clone(), git_config::values_by_key);
        let keys = BTreeSet::from_iter(own.keys().chain(self.shown.keys()));
        let changed = Vec::from_iter(keys.into_iter().filter(|key| own.get(*key) != self.shown.get(*key)).cloned());

        let real_values = git_config::values_by_key(&real.settings);
        let remotes =
            real_values.keys().filter_map(|key| remote_of(key)).filter(|it| !self.added_remotes.contains(*it));
        let users_remotes = Vec::from_iter(remotes.map(str::to_owned));
        let (returning, private): (Vec<_>, Vec<_>) = changed
            .into_iter()
            .partition(|key| may_return(key, &values_of(&real_values, key), &values_of(&own, key), &users_remotes));
        // If both sides have changed a key, the user's change counts.
        let (shown, _) = public_view(real);
        let (returning, private) = (self.unchanged_outside(returning, &shown), self.unchanged_outside(private, &shown));
        let returned = self.return_keys(real, &returning, &own)?;
        let real = returned.as_ref().unwrap_or(real);

        let (shown, mut text) = public_view(real);
        for key in private.iter().chain(returning.iter().filter(|key| own.get(*key) != shown.get(*key))) {
            text = git_config::with_values(&text, key, own.get(key).map_or(&[], Vec::as_slice)).unwrap_or(text);
        }
        let is_in_step =
            parsed.is_some() && git_config::parse(&text).is_some_and(|it| git_config::values_by_key(&it) == own);
        let copy = match copy.filter(|_| is_in_step) {
            Some(copy) => copy,
            None => files::replace(&self.copy, &FileContents::of_text(&text)).map(|()| FileContents::of_text(&text))?,
        };
        let is_done = returning.iter().all(|key| own.get(key) == shown.get(key));
        self.reconciled = is_done.then(|| (real.version.clone(), copy));
        self.shown = shown;

        let unnoted = Vec::from_iter(private.into_iter().filter(|key| self.noted.insert(key.clone())));
        Ok((!unnoted.is_empty()).then(|| {
            format!(
                "The change to git's {} applies only in this conversation's sandbox. Outside, it could run a program \
                or redirect a push. If the user needs it there, tell them.",
                listed(&unnoted)
            )
        }))
    }

    fn unchanged_outside(&self, mut keys: Vec<String>, shown_now: &SettingValues) -> Vec<String> {
        keys.retain(|key| shown_now.get(key) == self.shown.get(key));
        keys
    }

    /// Writes keys to the real file, under git's own lock. Returns the new file, if it could be changed now.
    fn return_keys(
        &mut self,
        real: &WatchedConfig,
        keys: &[String],
        own: &SettingValues,
    ) -> io::Result<Option<WatchedConfig>> {
        let FileContents::Regular { bytes, .. } = &real.version else { return Ok(None) };
        let (Ok(text), false) = (std::str::from_utf8(bytes), keys.is_empty()) else { return Ok(None) };
        let edited = keys.iter().take(MAX_RETURNED_KEYS).try_fold(text.to_owned(), |text, key| {
            git_config::with_values(&text, key, own.get(key).map_or(&[], Vec::as_slice))
        });
        let lock = self.real.with_added_extension("lock");
        let Some(edited) = edited.filter(|_| files::create_new(&lock).is_ok()) else { return Ok(None) };
        let is_current = files::read(&self.real).as_ref() == Some(&real.version);
        let written = if is_current { files::overwrite(&self.real, &edited) } else { Ok(()) };
        files::remove(&lock).and(written)?;
        self.added_remotes.extend(keys.iter().filter_map(|key| remote_of(key)).map(str::to_owned));
        Ok(is_current.then(|| WatchedConfig::new(&self.real, FileContents::of_text(&edited))))
    }
}

/// Returns what the sandbox may see of a config, as values and as the text of a file.
fn public_view(real: &WatchedConfig) -> (SettingValues, String) {
    let public = Vec::from_iter(real.settings.iter().filter_map(|it| public_git_setting(&it.key, &it.value)));
    let text = git_config::write(public.iter().map(|(key, value)| (key.as_str(), value.as_str())));
    (git_config::values_by_key(&git_config::parse(&text).unwrap_or_default()), text)
}

fn values_of<'a>(values: &'a SettingValues, key: &str) -> Vec<&'a str> {
    values.get(key).into_iter().flatten().map(String::as_str).collect()
}

fn remote_of(key: &str) -> Option<&str> {
    key.strip_prefix("remote.")?.strip_suffix(".url")
}
