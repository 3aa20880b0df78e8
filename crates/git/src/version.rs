//! Checks that the system's `git` is new enough.

use std::time::Duration;

use tokio::time::Instant;

use crate::command::GitCommand;

/// The first version that can be kept from reading the user's configuration, with `GIT_CONFIG_GLOBAL`.
const OLDEST_VERSION: [u32; 2] = [2, 32];
const VERSION_TIMEOUT: Duration = Duration::from_secs(10);

/// Returns git's version, or a clause that says why this crate cannot use git.
pub async fn usable_git_version() -> Result<String, String> {
    let git = GitCommand::without_repository(Instant::now() + VERSION_TIMEOUT).args(["version"]);
    let found = git.text().await.map_err(|error| error.to_string());
    let [major, minor] = OLDEST_VERSION;
    let checked = found.and_then(|line| {
        let version = line.split_whitespace().nth(2).unwrap_or_default();
        let numbers = Vec::from_iter(version.split('.').map_while(|number| number.parse::<u32>().ok()));
        if numbers >= OLDEST_VERSION.into() {
            Ok(version.to_owned())
        } else {
            Err(format!("its version is {version:?}"))
        }
    });
    checked.map_err(|why| format!("{why}; install git {major}.{minor} or later"))
}
