//! Gives the sandbox's own home folder those of the user's settings that work needs: git's identity and preferences,
//! and the mirrors of package registries. Only listed keys are copied, and never a secret.

use std::io;
use std::path::{Path, PathBuf};

use trainstop_core::values::git_settings::is_preference;
use trainstop_core::values::guarded_files::HOST_WORKTREES;

use super::files::{self, FileContents};
use super::find::Project;
use super::git_config;
use super::git_program::{output_of, system_git};
use super::secrets::{has_known_secret, may_hold_token, without_url_credentials};

const PIP_KEYS: &str = "index-url extra-index-url trusted-host";
/// Each package manager's file, with the keys in it that name a mirror.
const MIRROR_FILES: [(&str, &str); 10] = [
    (".bunfig.toml", "registry"),
    (".cargo/config", "default index registry replace-with protocol"),
    (".cargo/config.toml", "default index registry replace-with protocol"),
    (".config/go/env", "GOPROXY GOPRIVATE GONOPROXY GONOSUMDB GOSUMDB"),
    (".config/pip/pip.conf", PIP_KEYS),
    (".config/uv/uv.toml", "index-url extra-index-url name url default explicit"),
    (".npmrc", "registry replace-registry-host omit-lockfile-registry-resolved"),
    (".pip/pip.conf", PIP_KEYS),
    (".yarnrc", "registry"),
    (".yarnrc.yml", "npmRegistryServer"),
];
/// Git reads this file before `~/.gitconfig`, so what the agent sets with `git config --global` wins and lasts.
const GIT_CONFIG: &str = ".config/git/config";
const GIT_IGNORE: &str = ".config/git/ignore";

/// The user's own git settings, as they apply in the project.
pub(super) struct UserGitSettings {
    settings: Vec<(String, String)>,
}

impl UserGitSettings {
    pub fn read(project: &Project) -> Self {
        let listing = system_git().and_then(|mut git| {
            if std::env::home_dir().as_ref() == Some(&project.home) {
                git.envs(crate::environment::inherited_variables(&["XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"]));
            }
            // An identity may depend on where the repository is. Listing settings runs none of them.
            git.env("HOME", &project.home).env("GIT_CONFIG_NOSYSTEM", "1").current_dir(&project.start);
            output_of(git.args(["config", "--includes", "--show-scope", "--null", "--list"]), "")
        });
        let listing = String::from_utf8_lossy(&listing.unwrap_or_default()).into_owned();
        let fields = Vec::from_iter(listing.split('\0'));
        let own = fields.as_chunks().0.iter().filter(|[scope, _]| *scope == "global");
        let settings = own.map(|[_, setting]| setting.split_once('\n').unwrap_or((setting, "true")));
        Self { settings: settings.map(|(key, value)| (key.to_owned(), value.to_owned())).collect() }
    }

    pub fn value_of(&self, key: &str) -> Option<&str> {
        self.settings.iter().rfind(|(other, _)| other == key).map(|(_, value)| value.as_str())
    }
}

/// Writes the settings into `own_home`.
pub(super) fn write_settings(home: &Path, own_home: &Path, git: &UserGitSettings) -> io::Result<()> {
    // Without git-lfs's filter, a commit would hold the large files themselves. There is no key to sign with.
    let is_copied = |key: &str| is_preference(key) && !key.ends_with(".gpgsign") || key.starts_with("filter.lfs.");
    let settings = git.settings.iter().filter(|(key, value)| is_copied(key) && !has_known_secret(value));
    let mut texts = vec![(GIT_CONFIG, git_config::write(settings.map(|(key, value)| (key.as_str(), value.as_str()))))];

    let ignore_file = git.value_of("core.excludesfile").map(|file| file.strip_prefix("~/").unwrap_or(file));
    let ignore_file = PathBuf::from(ignore_file.unwrap_or(GIT_IGNORE));
    // The folder of worktrees is a mount point, which `git clean` and `git stash -u` would fail to remove.
    let ignored = read_users_file(&home.join(ignore_file)).unwrap_or_default();
    texts.push((GIT_IGNORE, format!("{ignored}\n**/{}/\n", HOST_WORKTREES.join("/"))));

    for (name, keys) in MIRROR_FILES {
        texts.extend(read_users_file(&home.join(name)).map(|text| (name, mirror_settings(&text, keys))));
    }
    // One file that cannot be written does not keep the others from it.
    let written =
        texts.into_iter().map(|(name, text)| files::replace(&own_home.join(name), &FileContents::of_text(&text)));
    Vec::from_iter(written).into_iter().collect()
}

/// Reads a file in the user's home folder, where it may be a link into their dotfiles.
fn read_users_file(path: &Path) -> Option<String> {
    files::read(&path.canonicalize().ok()?)?.text()
}

/// Returns the lines of an INI, TOML or YAML file that set one of the `keys`, with the headers of their sections.
fn mirror_settings(text: &str, keys: &str) -> String {
    let (mut kept, mut header) = (String::new(), None);
    for line in text.lines() {
        // What follows a value may be a comment, and a comment may hold anything.
        let line = without_url_credentials(line.split(" #").next().unwrap_or_default().trim_end());
        if line.trim_start().starts_with('[') {
            header = Some(line);
            continue;
        }
        let key = line.trim_start().split(['=', ' ', '\t']).next().unwrap_or_default().trim_end_matches(':');
        // npm names a scope's registry as `@scope:registry`.
        let name = if key.starts_with('@') { key.rsplit(':').next().unwrap_or(key) } else { key };
        let is_listed = keys.split(' ').any(|listed| listed == name.replace('_', "-"));
        let is_whole = !line.ends_with(['=', ':', '[', ',']) && !line.contains('{');
        // An indented key of a YAML file belongs to a parent that is not copied.
        let is_nested = line.starts_with(' ') && key.len() < line.trim_start().find(' ').unwrap_or_default();
        if is_listed && is_whole && !is_nested && !line.contains('?') && !may_hold_token(&line) {
            kept.extend(header.take().into_iter().chain([line]).map(|line| line + "\n"));
        }
    }
    kept
}
