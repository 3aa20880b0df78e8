//! Finds the toolchains on a user's `PATH`, so that a sandbox can be given them and nothing else of the home folder.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::mounts::SYSTEM_FOLDERS;

/// A toolchain is in use if a program on the `PATH` lies in the first folder. It then needs the others. All are
/// relative to the home folder. A folder that also holds credentials or caches is never listed whole.
const TOOLCHAINS: &[(&str, &[&str])] = &[
    (".asdf", &[".asdf", ".tool-versions"]),
    (".bun", &[".bun/bin", ".bun/install/global"]),
    (".cargo", &[".cargo/bin", ".rustup"]),
    (".deno", &[".deno/bin"]),
    (".dotnet", &[".dotnet/dotnet", ".dotnet/host", ".dotnet/packs", ".dotnet/sdk", ".dotnet/shared", ".dotnet/tools"]),
    (".fnm", &[".fnm"]),
    (".ghcup", &[".ghcup"]),
    (".goenv", &[".goenv"]),
    (".local/bin", &[".local/bin", ".local/lib"]),
    (".local/pipx", &[".local/pipx/venvs", ".local/pipx/shared"]),
    (".local/share/fnm", &[".local/share/fnm"]),
    (".local/share/mise", MISE),
    (".local/share/pipx", &[".local/share/pipx/venvs", ".local/share/pipx/shared"]),
    (".local/share/pnpm", &[]),
    (".local/share/uv", &[".local/share/uv/python", ".local/share/uv/tools"]),
    (".nodenv", &[".nodenv"]),
    (".npm-global", &[".npm-global/bin", ".npm-global/lib"]),
    (".config/nvm", &[".config/nvm"]),
    (".nvm", &[".nvm"]),
    (".pyenv", &[".pyenv"]),
    (".rbenv", &[".rbenv"]),
    (".rustup", &[".rustup"]),
    (".sdkman", &[".sdkman/candidates"]),
    (".volta", &[".volta/bin", ".volta/tools", ".volta/layout.v3", ".volta/layout.v4"]),
    (".yarn", &[".yarn/bin", ".config/yarn/global"]),
    ("go", &["go/bin"]),
];
const MISE: &[&str] =
    &[".local/share/mise/installs", ".local/share/mise/plugins", ".local/share/mise/shims", ".tool-versions"];
/// The programs that find a toolchain by themselves, each with the first folder of that toolchain's entry above.
const MANAGERS: [(&str, &str); 4] =
    [("rustup", ".rustup"), ("uv", ".local/share/uv"), ("mise", ".local/share/mise"), ("asdf", ".asdf")];
/// pnpm keeps its programs beside its store, which must stay writable.
const PNPM_HOME: &str = ".local/share/pnpm";
const HOMEBREW_FOLDERS: [&str; 8] = ["Cellar", "Homebrew", "bin", "include", "lib", "opt", "sbin", "share"];
/// The files in which a toolchain's own folder may keep credentials. `*` stands for any one name.
const CREDENTIAL_FILES: [&str; 13] = [
    ".condarc",
    ".npmrc",
    "credentials",
    "credentials.toml",
    "etc/npmrc",
    "pip.conf",
    "*/*/conf/settings.xml",
    "*/*/etc/npmrc",
    "envs/*/.condarc",
    "image/node/*/etc/npmrc",
    "installs/nodejs/*/etc/npmrc",
    "node-versions/*/installation/etc/npmrc",
    "versions/node/*/etc/npmrc",
];
const MAX_PROGRAMS_IN_FOLDER: usize = 2000;

/// Returns the folders and files that a sandbox must be able to read for the programs on `path` to work. Folders that
/// every sandbox can read are left out, and so is a folder of the `PATH` that belongs to no known toolchain.
pub fn find_toolchains(path: &OsStr, home: &Path) -> Vec<PathBuf> {
    let real_home = home.canonicalize().unwrap_or(home.to_owned());
    let mut found = BTreeSet::new();
    for folder in std::env::split_paths(path).filter(|folder| folder.is_absolute()) {
        let Ok(real) = folder.canonicalize() else { continue };
        found.extend([&folder, &real].into_iter().flat_map(|folder| toolchain_of(folder, home, &real_home)));
        for (_, toolchain) in MANAGERS.iter().filter(|(program, _)| real.join(program).is_file()) {
            found.extend(toolchain_of(&home.join(toolchain), home, &real_home));
        }
        if real == real_home.join(".local/bin") {
            let entries = real.read_dir().into_iter().flatten().flatten().take(MAX_PROGRAMS_IN_FOLDER);
            for program in entries.map(|entry| entry.path()).filter(|program| program.is_symlink()) {
                found.extend(needs_of_link(&program, home, &real_home));
            }
        }
    }
    let is_system = |path: &Path| SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder));
    let is_needed =
        |path: &PathBuf| path.canonicalize().is_ok_and(|real| !real_home.starts_with(real)) && !is_system(path);
    let mut found = Vec::from_iter(found.into_iter().filter(is_needed));
    found.dedup_by(|inner, outer| inner.starts_with(outer));
    found
}

/// Returns the files in a readable folder that hold a package manager's credentials.
pub(super) fn credential_files_in(folder: &Path) -> Vec<PathBuf> {
    let escaped = glob::Pattern::escape(&folder.to_string_lossy());
    let matches = CREDENTIAL_FILES.iter().filter_map(|pattern| glob::glob(&format!("{escaped}/{pattern}")).ok());
    let has_credentials = |file: &PathBuf| {
        // Maven's stock settings explain passwords in their comments.
        let text = std::fs::read_to_string(file).unwrap_or_default();
        let text = String::from_iter(text.split("<!--").map(|part| part.rsplit("-->").next().unwrap_or(part)));
        ["token", "_auth", "password"].iter().any(|word| text.to_lowercase().contains(word))
            || super::secrets::without_url_credentials(&text) != text
    };
    matches.flatten().flatten().filter(|file| file.is_file()).filter(has_credentials).collect()
}

/// Returns what the toolchain that holds `place` consists of, if it is a known one.
fn toolchain_of(place: &Path, home: &Path, real_home: &Path) -> Vec<PathBuf> {
    let in_home = place.strip_prefix(home).or(place.strip_prefix(real_home)).ok();
    if let Some((marker, parts)) =
        TOOLCHAINS.iter().find(|(marker, _)| in_home.is_some_and(|it| it.starts_with(marker)))
    {
        let entries = (*marker == PNPM_HOME).then(|| home.join(marker).read_dir().ok()).flatten();
        let entries = entries.into_iter().flatten().flatten().map(|entry| entry.path());
        let programs = entries.filter(|entry| !entry.ends_with("store")).take(MAX_PROGRAMS_IN_FOLDER);
        return parts.iter().map(|part| home.join(part)).chain(programs).collect();
    }
    // These may be installed anywhere, and are known by what they contain. Conda's environments lie within its own.
    let above = || place.ancestors().take_while(|folder| !real_home.starts_with(folder) && !home.starts_with(folder));
    if let Some(conda) = above().filter(|folder| folder.join("conda-meta").is_dir()).last() {
        return vec![conda.to_owned()];
    }
    if let Some(homebrew) = above().find(|folder| folder.join("Cellar").is_dir() && folder.join("bin/brew").exists()) {
        return HOMEBREW_FOLDERS.map(|name| homebrew.join(name)).into();
    }
    let marks = ["pkg/tool", "lib/jvm.cfg", "include/node", "lib/rustlib", "lib/pkgconfig/python3.pc"];
    let is_whole_toolchain = |folder: &&Path| marks.iter().any(|mark| folder.join(mark).exists());
    above().take(3).find(is_whole_toolchain).map(Path::to_owned).into_iter().collect()
}

/// Returns what a link in `~/.local/bin` needs: the toolchain or the Python environment that it leads to, or else only
/// the program itself.
fn needs_of_link(link: &Path, home: &Path, real_home: &Path) -> Vec<PathBuf> {
    let is_program = |file: &PathBuf| crate::environment::find_program(file, None).is_some();
    let Some(program) = link.canonicalize().ok().filter(is_program) else { return Vec::new() };
    let environment = program.ancestors().nth(2).filter(|folder| folder.join("pyvenv.cfg").is_file());
    let python = environment.and_then(|folder| folder.join("bin/python").canonicalize().ok());
    // The link may lead through a second one, which must exist inside too.
    let first_step = link.read_link().ok().map(|target| super::files::normalized(&link.with_file_name(target)));
    let places = python.iter().chain(&first_step).chain([&program]);
    let mut needs = Vec::from_iter(places.flat_map(|place| toolchain_of(place, home, real_home)));
    needs.extend(environment.map(Path::to_owned).into_iter().chain(first_step).chain([program]));
    needs
}
