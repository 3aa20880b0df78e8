//! The options that every command accepts. They say where the policy and the store are, and how to reach a running
//! gate.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use secrecy::SecretString;
use trainstop_core::Digest;
use trainstop_engine::Settings;
use trainstop_store::{Database, Location, RootKey};
use url::Url;

use super::client::GateClient;
use super::user_gate::{UserGate, default_config};

pub const DEFAULT_CONFIG: &str = "trainstop.yaml";
pub const DEFAULT_URL: &str = "http://127.0.0.1:7411/";
/// The file in the state folder that holds the URL at which the gate last listened.
const LISTENING_FILE: &str = "listening";

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Shared options")]
pub struct GlobalOptions {
    /// The policy file
    #[arg(long, global = true, env = "TRAINSTOP_CONFIG", default_value = DEFAULT_CONFIG, value_name = "FILE")]
    pub config: PathBuf,
    /// The folder that holds the store [default: a separate folder for each policy file, in your data folder]
    #[arg(long, global = true, env = "TRAINSTOP_STATE", value_name = "FOLDER")]
    state: Option<PathBuf>,
    /// Keep the store in this PostgreSQL database, which any number of nodes can share
    #[arg(long, global = true, env = "TRAINSTOP_DATABASE", value_name = "URL", hide_env_values = true)]
    database: Option<String>,
    /// The URL of the running gate
    #[arg(long, global = true, env = "TRAINSTOP_URL", default_value = DEFAULT_URL)]
    pub url: Url,
    /// A file that holds your token [env: TRAINSTOP_TOKEN_FILE, or the token itself in TRAINSTOP_TOKEN]
    #[arg(long, global = true, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Print results and log lines as JSON
    #[arg(long, global = true, env = "TRAINSTOP_JSON", value_parser = clap::builder::FalseyValueParser::new())]
    pub json: bool,
    /// The user's gate, if the command is to call it with the user's stored token.
    #[arg(skip)]
    own_gate: Option<UserGate>,
}

impl GlobalOptions {
    /// Returns the user's gate, if `trainstop init` has set it up. Its policy is the one that `--config` names, or else
    /// the one in the user's config folder. It is never the current folder's, which an agent may have written.
    pub fn user_gate(&self) -> Option<UserGate> {
        let config = self.user_config()?;
        UserGate::at(&config, self.state_of(&config).ok()?)
    }

    /// Returns the path that the policy of the user's gate has, or would have.
    pub fn user_config(&self) -> Option<PathBuf> {
        if self.has_explicit_config() { std::path::absolute(&self.config).ok() } else { default_config() }
    }

    /// Makes a command that reads the policy or the store use the user's gate, unless the current folder has a policy.
    pub fn prefer_user_policy(&mut self) {
        if (self.has_explicit_config() || !self.config.exists())
            && let Some(gate) = self.user_gate()
        {
            self.config = gate.config;
            if !self.has_explicit_url() {
                self.url = gate.url;
            }
        }
    }

    /// Makes a command that calls a running gate call the user's, unless it was given a token or another gate's URL.
    pub fn prefer_user_gate(&mut self) {
        let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        let has_token = self.token_file.is_some() || is_set("TRAINSTOP_TOKEN") || is_set("TRAINSTOP_TOKEN_FILE");
        let is_meant = |gate: &UserGate| {
            !self.has_explicit_url() || [gate.url.as_str(), &gate.pages_url()].contains(&self.url.as_str())
        };
        if let Some(gate) = self.user_gate().filter(|gate| !has_token && is_meant(gate)) {
            if !self.has_explicit_config() && self.config.exists() {
                let advice = "To use the gate of this folder's trainstop.yaml, give its token.";
                super::terminal::print_stderr(&format!("note: this is the gate of your coding agents. {advice}"));
            }
            (self.config, self.url) = (gate.config.clone(), gate.url.clone());
            self.own_gate = Some(gate);
        }
    }

    /// Returns the user's gate if [`Self::prefer_user_gate`] chose it.
    pub fn own_gate(&self) -> Option<&UserGate> {
        self.own_gate.as_ref()
    }

    /// Returns the settings with which to open the gate or its store, including the root key from `TRAINSTOP_KEY`.
    pub fn settings(&self) -> Result<Settings> {
        let key = std::env::var_os("TRAINSTOP_KEY")
            .map(|key| RootKey::parse(&key.to_string_lossy(), "TRAINSTOP_KEY"))
            .transpose()?;
        Ok(Settings {
            config: self.config.clone(),
            state: self.state()?,
            database: self.database()?,
            key,
            locked: false,
        })
    }

    /// Returns the location of the store: the database if one was named, and otherwise the state folder.
    pub fn location(&self) -> Result<Location> {
        self.location_of(&self.config)
    }

    /// Returns the state folder. By default the folder is outside the project, so that an agent that works in the
    /// project does not come across the keys and tokens in it.
    pub fn state(&self) -> Result<PathBuf> {
        self.state_of(&self.config)
    }

    /// Returns whether the user chose a policy file with `--config` or `TRAINSTOP_CONFIG`, even if the chosen name is
    /// the same as the default.
    pub fn has_explicit_config(&self) -> bool {
        has_flag("--config") || std::env::var_os("TRAINSTOP_CONFIG").is_some()
    }

    /// Returns whether the user chose a gate's address with `--url` or `TRAINSTOP_URL`.
    pub fn has_explicit_url(&self) -> bool {
        has_flag("--url") || std::env::var_os("TRAINSTOP_URL").is_some()
    }

    /// Notes the address at which the gate has begun to listen, for [`Self::last_url`]. A gate on a shared database may
    /// have no state folder, and then nothing is noted.
    pub fn note_listening(&self, address: SocketAddr) {
        if let Ok(state) = self.state() {
            drop(trainstop_store::replace_file(&state.join(LISTENING_FILE), &format!("http://{address}/\n"), 0o600));
        }
    }

    /// Returns the URL that the user chose, or else the one at which the gate of this state folder last listened.
    pub fn last_url(&self) -> Url {
        let noted = || std::fs::read_to_string(self.state().ok()?.join(LISTENING_FILE)).ok()?.trim().parse().ok();
        let is_settled = self.has_explicit_url() || self.url.as_str() != DEFAULT_URL;
        if is_settled { self.url.clone() } else { noted().unwrap_or_else(|| self.url.clone()) }
    }

    /// Returns the location of the store that belongs to the policy in force. `trainstop replay` needs this because its
    /// `--config` names a candidate policy instead. `current` is the path of the policy in force, if the user gave one.
    pub fn location_in_force(&self, current: Option<&Path>) -> Result<Location> {
        let usual = std::env::var_os("TRAINSTOP_CONFIG").map_or(DEFAULT_CONFIG.into(), PathBuf::from);
        self.location_of(current.unwrap_or(&usual))
    }

    fn location_of(&self, config: &Path) -> Result<Location> {
        self.database()?
            .map_or_else(|| self.state_of(config).map(Location::Folder), |database| Ok(Location::Database(database)))
    }

    fn database(&self) -> Result<Option<Database>> {
        Ok(self.database.as_deref().filter(|url| !url.is_empty()).map(Database::parse).transpose()?)
    }

    fn state_of(&self, config: &Path) -> Result<PathBuf> {
        if let Some(state) = &self.state {
            return Ok(std::path::absolute(state)?);
        }
        let config = std::path::absolute(config)?;
        let folder = config.parent().unwrap_or(&config);
        let folder = folder.canonicalize().with_context(|| format!("cannot find {}", folder.display()))?;
        let digest = Digest::of(folder.join(config.file_name().unwrap_or_default()).as_os_str().as_encoded_bytes());
        let name = format!("{}-{:.12}", folder.file_name().unwrap_or_default().display(), digest.to_string());
        Ok(data_folder().context("there is no home folder to keep the state in; give --state")?.join(name))
    }

    /// Returns every file and folder that this command knows to hold a key or a token, so that a sandbox can hide them.
    pub fn secret_paths(&self) -> Result<Vec<PathBuf>> {
        let files = self.token_file.clone().into_iter().chain(std::env::var_os("TRAINSTOP_TOKEN_FILE").map(Into::into));
        let files = files.filter_map(|file: PathBuf| std::path::absolute(file).ok());
        Ok(files.chain(data_folder()).chain([self.state()?]).collect())
    }

    /// Returns the flags that another command needs in order to find the same policy and state folder.
    pub fn config_and_state_flags(&self) -> Vec<String> {
        let config =
            Some(&self.config).filter(|config| *config != Path::new(DEFAULT_CONFIG)).map(|config| ("--config", config));
        let flags = config.into_iter().chain(self.state.as_ref().map(|state| ("--state", state)));
        flags.flat_map(|(flag, path)| [flag.to_owned(), path.display().to_string()]).collect()
    }

    /// Returns the `HOST:PORT` on which a gate must listen to be reachable at `--url`.
    pub fn listen_address(&self) -> Result<String> {
        let (host, port) =
            self.url.host_str().zip(self.url.port_or_known_default()).context("--url names no host and port")?;
        Ok(format!("{host}:{port}"))
    }

    /// Returns the `trainstop serve` command line that starts a gate with the same policy, state folder and address.
    pub fn serve_command(&self) -> Result<String> {
        let mut words = [vec!["trainstop".to_owned(), "serve".to_owned()], self.config_and_state_flags()].concat();
        if self.url.as_str() != DEFAULT_URL {
            words.extend(["--listen".to_owned(), self.listen_address()?]);
        }
        Ok(shlex::try_join(words.iter().map(String::as_str))?)
    }

    pub fn client(&self) -> Result<GateClient> {
        match &self.own_gate {
            Some(gate) => gate.reviewer_client(),
            None => GateClient::new(self.url.clone(), &self.token()?),
        }
    }

    /// Returns the token from `--token-file`, `TRAINSTOP_TOKEN` or `TRAINSTOP_TOKEN_FILE`, in that order of precedence.
    /// `TRAINSTOP_TOKEN_FILE` comes last because a bridge that inherits it from a reviewer's shell must still use the
    /// agent's token.
    pub fn token(&self) -> Result<SecretString> {
        let read = |path: &Path| {
            std::fs::read_to_string(path).with_context(|| format!("cannot read the token file {}", path.display()))
        };
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let text = match (&self.token_file, variable("TRAINSTOP_TOKEN"), variable("TRAINSTOP_TOKEN_FILE")) {
            (Some(path), _, _) => read(path)?,
            (None, Some(token), _) => token,
            (None, None, Some(path)) => read(path.as_ref())?,
            (None, None, None) => {
                anyhow::bail!("no token was given; use --token-file, TRAINSTOP_TOKEN_FILE or TRAINSTOP_TOKEN")
            }
        };
        Ok(text.trim_start_matches('\u{feff}').trim().into())
    }
}

/// Returns whether this process was given the option `flag`. The words after `--` are not options.
pub fn has_flag(flag: &str) -> bool {
    let mut options = std::env::args_os().take_while(|word| word != "--");
    options.any(|word| word.as_encoded_bytes().split(|byte| *byte == b'=').next() == Some(flag.as_bytes()))
}

/// Returns the folder that contains the default state folder of each policy, or `None` if the user has no home folder.
fn data_folder() -> Option<PathBuf> {
    Some(directories::BaseDirs::new()?.data_local_dir().join("trainstop"))
}
