//! Chooses the environment variables of a confined command, from those of the coding agent that asks for it.
//!
//! Any variable may hold a secret, so one is kept only if its name is listed here or its value cannot be one. The
//! policy's `sandbox.env` adds any other.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use trainstop_core::policy::CREDENTIAL_PLACEHOLDER;
use trainstop_core::values::project_view::{PathAccess, ProjectView};

use super::planning::HOST_PROGRAMS;
use super::secrets::{has_known_secret, is_secret_name, may_hold_token, without_url_credentials};
use crate::paths::PROGRAM;
use crate::plan::SandboxPlan;
use crate::{git, trust};

/// The variables that builds and terminals need. A name that ends in `*` stands for all that start that way.
const KEPT: &str = "AI_AGENT AR ASDF_* BUN_* BUNDLE_* CARGO_* CC CFLAGS CGO_* CI CLAUDECODE CLICOLOR* CMAKE_* \
    COLORTERM COLUMNS CONDA_* COREPACK_* CPATH CPPFLAGS CUDA_* CXX CXXFLAGS DEBIAN_FRONTEND DEBUG DENO_* \
    DJANGO_SETTINGS_MODULE DOTNET_* EDITOR FLASK_APP FNM_* FORCE_COLOR GEM_* GH_PAGER GIT_AUTHOR_* GIT_COMMITTER_* \
    GIT_EDITOR GIT_PAGER GO111MODULE GOARCH GOEXPERIMENT GOFLAGS GONOPROXY GONOSUMDB GOOS GOPRIVATE GOPROXY GOSUMDB \
    GOTOOLCHAIN GRADLE_OPTS HOMEBREW_* INFOPATH JAVA_* LANG LANGUAGE LC_* LD LD_LIBRARY_PATH LDFLAGS LESS \
    LIBRARY_PATH LINES LOGNAME MAKEFLAGS MANPATH MAVEN_OPTS MISE_* NIX_CFLAGS_COMPILE NIX_LDFLAGS NODE_* NO_COLOR \
    NPM_CONFIG_* NVM_* OMP_NUM_THREADS PAGER PIP_* PKG_CONFIG_* PNPM_* POETRY_* PORT PYENV_* PYTEST_* PYTHON* RBENV_* \
    RUBY* RUST* SDKMAN_* SHELL SOURCE_DATE_EPOCH TERM TERM_PROGRAM TZ USER UV_* VIRTUAL_ENV* VISUAL VOLTA_* YARN_*";
/// The variables that are never kept, because they belong to the gate, to a coding agent, or to the world outside.
const DROPPED: &str = "ANTHROPIC_* BASH_ENV CLAUDE_* CODEX_* DBUS_* DISPLAY DOCKER_* ENV GIT_ASKPASS GIT_CONFIG* \
    GIT_DIR GIT_SSH* GIT_WORK_TREE GPG_* OLDPWD OPENAI_* PWD SHLVL SSH_* TEMP TMP TMPDIR TMUX* TRAINSTOP_* WAYLAND_* \
    XDG_* _";
/// The variables that name a folder to write to. Each is kept only if the sandbox can write there.
const OUTPUT_FOLDERS: &str = "CARGO_HOME CARGO_TARGET_DIR DENO_DIR GOCACHE GOMODCACHE GOPATH GRADLE_USER_HOME \
    NPM_CONFIG_CACHE PIP_CACHE_DIR UV_CACHE_DIR YARN_CACHE_FOLDER";
const SWITCHES: [&str; 9] = ["", "0", "1", "true", "false", "yes", "no", "on", "off"];
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

pub(super) fn command_environment(
    host: &[(OsString, OsString)],
    policy_variables: Vec<(OsString, OsString)>,
    plan: &SandboxPlan,
    view: &ProjectView,
) -> Vec<(OsString, OsString)> {
    let kept = host
        .iter()
        .filter_map(|(name, value)| Some((name.clone(), kept_value(name.to_str()?, value.to_str()?, view)?.into())));
    let mut variables = BTreeMap::<OsString, OsString>::from_iter(kept);
    variables.extend(plan.home.iter().map(|home| ("HOME".into(), home.into())));
    let host_path = host.iter().rfind(|(name, _)| name == "PATH").map(|(_, path)| path.clone());
    variables.insert("PATH".into(), host_path.unwrap_or(DEFAULT_PATH.into()));
    variables.extend(trust::variables().chain(git::variables(&plan.upstreams)));
    let placeholders = plan.upstreams.iter().flat_map(|upstream| &upstream.env);
    variables.extend(placeholders.map(|name| (name.into(), CREDENTIAL_PLACEHOLDER.into())));
    variables.extend(policy_variables.into_iter().chain(plan.proxy_variables()));

    let path = variables.remove(&OsString::from("PATH")).unwrap_or_default();
    let folders = std::env::split_paths(&path).map(|folder| folder_inside(folder, view));
    let folders =
        Path::new(PROGRAM).parent().map(Path::to_owned).into_iter().chain(folders).chain([HOST_PROGRAMS.into()]);
    variables.insert("PATH".into(), std::env::join_paths(folders).unwrap_or(path));
    variables.into_iter().collect()
}

fn kept_value(name: &str, value: &str, view: &ProjectView) -> Option<String> {
    let name = name.to_uppercase();
    if is_listed(DROPPED, &name) || is_secret_name(&name) || name.ends_with("_PROXY") || has_known_secret(value) {
        return None;
    }
    if value.starts_with('/') && !value.contains([':', ' ']) {
        let access = access_inside(value.as_ref(), view)?;
        let is_usable = match is_listed(OUTPUT_FOLDERS, &name) {
            true => access <= PathAccess::Own,
            // A secret can start with a slash too, but no file has it for its name.
            false => {
                access < PathAccess::Hidden
                    && (is_listed(KEPT, &name) || access != PathAccess::Own && Path::new(value).exists())
            }
        };
        return is_usable.then(|| value.to_owned());
    }
    if SWITCHES.iter().any(|switch| value.eq_ignore_ascii_case(switch)) {
        return Some(value.to_owned());
    }
    // `NODE_ENV`, `RAILS_ENV` and their like name an environment in one word.
    let is_environment = name.ends_with("_ENV") && value.chars().all(|letter| letter.is_ascii_lowercase());
    // Bundler keeps a server's login in a variable that is named after the server, as in `BUNDLE_GEMS__EXAMPLE__COM`.
    let is_known = is_listed(KEPT, &name) && !name.contains("__") || is_environment;
    let value = without_url_credentials(value);
    let is_secret_option = |word: &str| word.split_once('=').is_some_and(|(option, _)| is_secret_name(option));
    let is_secret_word = |word: &str| is_secret_option(word) || !word.contains("/nix/store/") && may_hold_token(word);
    (is_known && !value.split([' ', '?', '&']).any(is_secret_word)).then_some(value)
}

/// Returns a folder of the `PATH` by a name that exists inside. fnm, for one, puts a link below `/run` on the `PATH`.
fn folder_inside(folder: PathBuf, view: &ProjectView) -> PathBuf {
    let is_shown = |path: &Path| access_inside(path, view).is_some_and(|access| access != PathAccess::Own);
    if folder.is_relative() || is_shown(&folder) {
        return folder;
    }
    folder.canonicalize().ok().filter(|real| is_shown(real)).unwrap_or(folder)
}

fn access_inside(path: &Path, view: &ProjectView) -> Option<PathAccess> {
    let above = view.paths.iter().filter(|entry| path.starts_with(&entry.inside));
    above.max_by_key(|entry| (entry.inside.as_os_str().len(), entry.access)).map(|entry| entry.access)
}

fn is_listed(names: &str, name: &str) -> bool {
    names
        .split_whitespace()
        .any(|listed| listed.strip_suffix('*').map_or(listed == name, |start| name.starts_with(start)))
}
