//! Installs and removes the systemd user service that keeps a gate running.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use trainstop_core::Digest;

use super::utf8;
use crate::console::terminal::inline;
use crate::console::user_gate::UserGate;

/// The service of one gate, whether or not it is installed.
pub struct GateService {
    pub name: String,
    unit_file: PathBuf,
}

impl GateService {
    /// Returns the service of the gate with this state folder.
    pub fn of(state: &Path) -> Result<Self> {
        let name = format!("trainstop-{:.12}.service", Digest::of(utf8(state)?).to_string());
        let folders = directories::BaseDirs::new().context("there is no home folder")?;
        Ok(Self { unit_file: folders.config_dir().join("systemd/user").join(&name), name })
    }

    pub fn is_installed(&self) -> bool {
        self.unit_file.exists()
    }

    /// Returns the policy that the installed service serves.
    pub fn config(&self) -> Option<PathBuf> {
        let unit = std::fs::read_to_string(&self.unit_file).ok()?;
        let words = shlex::split(unit.lines().find_map(|line| line.strip_prefix("ExecStart="))?)?;
        let config = words.into_iter().skip_while(|word| word != "--config").nth(1)?;
        Some(config.replace("%%", "%").replace("$$", "$").into())
    }

    /// Writes the unit file, and enables and starts the service.
    pub fn install(&self, gate: &UserGate) -> Result<()> {
        let (path, unit) = (&self.unit_file, unit(gate)?);
        std::fs::create_dir_all(path.parent().unwrap_or(path))
            .and_then(|()| std::fs::write(path, unit))
            .with_context(|| format!("cannot write {}", path.display()))?;
        for args in [&["daemon-reload"][..], &["enable", &self.name], &["restart", &self.name]] {
            systemctl(args).with_context(|| format!("wrote {}, but could not start it", path.display()))?;
        }
        Ok(())
    }

    /// Stops and disables the service, and removes its unit file.
    pub fn remove(&self) -> Result<()> {
        systemctl(&["disable", "--now", &self.name]).with_context(|| format!("cannot stop {}", self.name))?;
        std::fs::remove_file(&self.unit_file).with_context(|| format!("cannot remove {}", self.unit_file.display()))?;
        systemctl(&["daemon-reload"])
    }
}

fn unit(gate: &UserGate) -> Result<String> {
    let (program, flags) = (std::env::current_exe()?, gate.flags()?);
    let program = utf8(&program)?;
    let has_control = flags.iter().chain([&program]).any(|word| word.contains(char::is_control));
    ensure!(!has_control, "a unit cannot name a path that has a control character");
    let (program, flags) = (quoted(program), flags.map(quoted).join(" "));
    Ok(format!(
        "[Unit]
Description=trainstop, the gate of your coding agents

[Service]
Type=exec
ExecStart={program} serve {flags}
ExecReload={program} reload {flags} --pid $MAINPID
Restart=on-failure
RestartSec=2

[Install]
WantedBy=default.target
"
    ))
}

/// Quotes one word of a unit's command line. `%` and `$` are doubled, because systemd expands them even inside quotes.
fn quoted(word: &str) -> String {
    format!("\"{}\"", word.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%").replace('$', "$$"))
}

fn systemctl(args: &[&str]) -> Result<()> {
    let ran = Command::new("systemctl").arg("--user").args(args).stdin(Stdio::null()).output();
    let ran = ran.context("cannot run systemctl")?;
    ensure!(ran.status.success(), "systemctl says: {}", inline(String::from_utf8_lossy(&ran.stderr).trim()));
    Ok(())
}
