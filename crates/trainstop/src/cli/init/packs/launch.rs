//! Reads a server's command to learn which program it starts, and which folders that program is given.

use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use crate::cli::init::import::ImportedServer;

/// The programs and subcommands that only start another program.
const LAUNCHERS: &[&str] = &[
    "bun", "bunx", "dlx", "docker", "env", "exec", "node", "npm", "npx", "pipx", "pnpm", "pnpx", "podman", "python",
    "run", "tool", "uv", "uvx", "x", "yarn",
];
/// The launchers whose `run` or `start` subcommand takes its code from the project in the working folder.
const PROJECT_RUNNERS: &[&str] = &["bun", "cargo", "deno", "go", "npm", "pnpm", "poetry", "uv", "yarn"];
/// The options that point such a launcher at a project in another folder.
const PROJECT_OPTIONS: &[&str] = &["--cwd", "--dir", "--directory", "--prefix", "--project", "-C"];
const SCRIPT_ENDINGS: &[&str] = &[".cjs", ".js", ".mjs", ".py", ".sh", ".ts"];
/// The launchers' options whose value is the next word, which is therefore not the program.
const OPTIONS_WITH_VALUE: &[&str] = &[
    "--directory",
    "--env",
    "--env-file",
    "--from",
    "--mount",
    "--name",
    "--network",
    "--package",
    "--project",
    "--pull",
    "--python",
    "--user",
    "--volume",
    "--with",
    "-e",
    "-p",
    "-u",
    "-v",
];

/// How a server is started.
pub struct ServerLaunch {
    /// The first word of the command that is not a launcher or one of its options.
    program: String,
    arguments: Vec<String>,
    /// The server's working folder, which may be relative to the policy.
    pub cwd: PathBuf,
    /// Whether the paths in `arguments` mean something else to the server than to the gate, as in a container.
    has_foreign_paths: bool,
}

impl ServerLaunch {
    /// Returns `None` for a server that has no command.
    pub fn of(server: &ImportedServer) -> Option<Self> {
        let (mut words, mut has_foreign_paths) = (command_words(server)?.into_iter(), false);
        let program = loop {
            let word = words.next()?;
            let name = file_name(&word).trim_end_matches(|end: char| end.is_ascii_digit() || end == '.');
            has_foreign_paths |= ["docker", "podman", "--directory"].contains(&name);
            if OPTIONS_WITH_VALUE.contains(&word.as_str()) {
                words.next();
            } else if !LAUNCHERS.contains(&name) && !word.starts_with('-') && !is_assignment(&word) {
                break word;
            }
        };
        Some(Self { program, arguments: words.collect(), cwd: cwd_of(server), has_foreign_paths })
    }

    /// Returns whether the program is the package, image or executable called `name`, in any version.
    pub fn starts(&self, name: &str) -> bool {
        let program = self.program.as_str();
        let is_file = program.starts_with(['/', '.']) || program.contains("node_modules/") || program.contains("/bin/");
        if is_file {
            return file_name(program) == name || program.contains(&format!("node_modules/{name}/"));
        }
        program.strip_prefix(name).is_some_and(|version| version.is_empty() || version.starts_with(['@', ':', '=']))
    }

    /// Returns the program's arguments that are not options, as folders.
    pub fn folder_arguments(&self) -> Vec<PathBuf> {
        self.folders(self.arguments.iter().map(String::as_str).filter(|word| !word.starts_with('-')))
    }

    /// Returns the values of these options, as folders.
    pub fn folders_after(&self, options: &[String]) -> Vec<PathBuf> {
        let is_option = |word: &str| options.iter().any(|option| option == word);
        let values = self.arguments.iter().enumerate().filter_map(|(index, word)| match word.split_once('=') {
            Some((option, value)) => is_option(option).then_some(value),
            None => self.arguments.get(index + 1).map(String::as_str).filter(|_| is_option(word)),
        });
        self.folders(values)
    }

    /// Returns the folders that the words name, each absolute or relative to the policy. The list is empty if any of
    /// them cannot be known, since a bound that left one out would refuse the user's own files.
    fn folders<'a>(&self, words: impl Iterator<Item = &'a str>) -> Vec<PathBuf> {
        let folder = |word: &str| {
            let path = match Path::new(word).strip_prefix("~") {
                Ok(below_home) => std::env::home_dir()?.join(below_home),
                Err(_) => self.cwd.join(word),
            };
            (!self.has_foreign_paths && !word.contains('$')).then(|| path.components().collect())
        };
        words.map(folder).collect::<Option<_>>().unwrap_or_default()
    }
}

/// Returns the places from which a server's own code may be loaded when it starts, each absolute or relative to the
/// policy. An installed package is left out, because no remembered approval covers the folders that hold those.
pub fn code_places(server: &ImportedServer) -> Vec<PathBuf> {
    let (words, cwd) = (command_words(server).unwrap_or_default(), cwd_of(server));
    let first_after = |is_launcher: fn(&str) -> bool, wanted: &[&str]| {
        let mut rest = words.iter().skip_while(|word| !is_launcher(file_name(word))).skip(1);
        rest.find(|word| wanted.contains(&word.as_str())).map(String::as_str)
    };
    // `uv tool run` starts an installed package.
    let runs_project = first_after(|name| PROJECT_RUNNERS.contains(&name), &["run", "start", "tool"])
        .is_some_and(|subcommand| subcommand != "tool");
    let runs_module = first_after(|name| name.starts_with("python"), &["-m"]).is_some();
    let project = words.iter().enumerate().find_map(|(index, word)| match word.split_once('=') {
        Some((option, value)) => PROJECT_OPTIONS.contains(&option).then_some(value),
        None => words.get(index + 1).map(String::as_str).filter(|_| PROJECT_OPTIONS.contains(&word.as_str())),
    });
    let start = project.filter(|_| runs_project).map_or_else(|| cwd.clone(), |project| cwd.join(project));

    let program = ServerLaunch::of(server).map(|launch| launch.program).filter(|it| it.starts_with(['/', '.']));
    let scripts = words.iter().filter(|word| SCRIPT_ENDINGS.iter().any(|ending| word.ends_with(ending)));
    let is_installed = |file: &str| ["node_modules/", "venv/bin/"].iter().any(|folder| file.contains(folder));
    let files = scripts.chain(&program).filter(|file| !is_installed(file)).map(|file| start.join(file));
    files.chain((runs_project || runs_module).then(|| start.clone())).collect()
}

fn command_words(server: &ImportedServer) -> Option<Vec<String>> {
    let command = setting(server, "command")?.as_array()?;
    let words = Vec::from_iter(command.iter().filter_map(Value::as_str).map(str::to_owned));
    // This is how `init` writes a command that has a secret among its arguments.
    if let [shell, option, script] = words.as_slice()
        && (shell.as_str(), option.as_str()) == ("sh", "-c")
    {
        return shlex::split(script.strip_prefix("exec ")?);
    }
    Some(words)
}

fn cwd_of(server: &ImportedServer) -> PathBuf {
    setting(server, "cwd").and_then(Value::as_str).unwrap_or(".").into()
}

/// Returns the patterns that match everything in `folders`, for an argument whose `base` is the first of them. Returns
/// `None` if there are no folders, or if the way from the first to another one is not known.
pub fn patterns_within(folders: &[PathBuf]) -> Option<Vec<String>> {
    let (base, others) = folders.split_first()?;
    let step_back = |step| match step {
        Component::CurDir => Some(""),
        Component::Normal(_) => Some("../"),
        Component::ParentDir | Component::RootDir | Component::Prefix(_) => None,
    };
    let pattern = |folder: &PathBuf| {
        let back = if folder.is_absolute() {
            String::new()
        } else {
            base.components().map(step_back).collect::<Option<_>>()?
        };
        let folder = glob::Pattern::escape(folder.strip_prefix(".").unwrap_or(folder).to_str()?);
        Path::new(&back).join(folder).join("**").to_str().map(str::to_owned)
    };
    [Some("./**".to_owned())].into_iter().chain(others.iter().map(pattern)).collect()
}

/// Returns the value of one key under the server's `mcp:`.
pub fn setting<'a>(server: &'a ImportedServer, key: &str) -> Option<&'a Value> {
    server.connection.mcp.iter().find(|(name, _)| *name == key).map(|(_, value)| value)
}

fn file_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

/// Returns whether a word sets a variable, unlike `package==1.0`.
fn is_assignment(word: &str) -> bool {
    word.split_once('=').is_some_and(|(name, value)| !name.contains('/') && !value.starts_with('='))
}
