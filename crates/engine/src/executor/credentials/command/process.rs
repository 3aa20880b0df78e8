//! Runs a credential's command, without a shell or a sandbox, and with limits on its time and output. Anything that the
//! command prints may be a secret, so none of it is put in an error.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStdout};
use tokio::time::timeout;
use trainstop_core::Policy;
use trainstop_core::policy::{CredentialCommand, PlainOrSecret};
use trainstop_mcp::client::{LaunchSpec, ProcessGroup};
use trainstop_sandbox::{credential_search_path, find_credential_program, inherited_variables};

use crate::config::secrets;
use crate::executor::credentials::FETCH_TIMEOUT;

const MAX_OUTPUT_BYTES: usize = 64 << 10;
/// How long to keep reading after the command has exited. A daemon that it started may keep the pipe open forever.
const OUTPUT_DRAIN_TIMEOUT: Duration = Duration::from_millis(200);

/// The variables of the gate that tell such programs where the user's settings and keyring are, and how to reach the
/// network. The gate's other variables may hold its own secrets.
const INHERITED_VARIABLES: &[&str] = &[
    "HOME",
    "USER",
    "LOGNAME",
    "LANG",
    "LC_ALL",
    "TZ",
    "TMPDIR",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_RUNTIME_DIR",
    "XDG_STATE_HOME",
    "DBUS_SESSION_BUS_ADDRESS",
    "GNUPGHOME",
    "PASSWORD_STORE_DIR",
    "GH_CONFIG_DIR",
    "GIT_CONFIG_GLOBAL",
    "GIT_CONFIG_NOSYSTEM",
    "GIT_CONFIG_SYSTEM",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "HTTPS_PROXY",
    "https_proxy",
    "NO_PROXY",
    "no_proxy",
];

/// The variables that every command gets, because a script may call Git or `gh` too.
const FIXED_VARIABLES: [(&str, &str); 5] = [
    // Git would otherwise obey the configuration of a repository around the policy's folder, which an agent may write.
    ("GIT_DIR", "/dev/null"),
    // Nobody is there to answer a prompt. An empty `GIT_ASKPASS` also overrides Git's `core.askPass`.
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GIT_ASKPASS", ""),
    ("GCM_INTERACTIVE", "never"),
    ("GH_PROMPT_DISABLED", "1"),
];

/// A credential's command, with the folder and the `PATH` in which it runs.
pub(super) struct CredentialProcess {
    command: CredentialCommand,
    folder: PathBuf,
    search_path: OsString,
}

impl CredentialProcess {
    pub fn new(command: &CredentialCommand, policy: &Policy) -> Self {
        Self {
            command: command.clone(),
            folder: policy.folder().to_owned(),
            search_path: credential_search_path(policy),
        }
    }

    pub fn name(&self) -> &str {
        &self.command.program.name
    }

    /// Runs the command with `input`, and returns its standard output. Its process group is killed when this ends.
    pub async fn output(&self, input: &str) -> Result<SecretString, String> {
        let name = self.name();
        let (process, group) = self.launch()?.spawn().map_err(|error| format!("{name} cannot be started: {error}"))?;
        let mut output = Vec::new();
        let status = timeout(FETCH_TIMEOUT, finish(process, group, input, &mut output))
            .await
            .unwrap_or_else(|_| Err(format!("did not finish in {} seconds", FETCH_TIMEOUT.as_secs())))
            .map_err(|fault| format!("{name} {fault}, and was stopped"))?;
        if !status.success() {
            return Err(format!("{name} failed ({status}). Run the command yourself to see why"));
        }
        String::from_utf8(output).map(Into::into).map_err(|_| format!("{name} printed something that is not text"))
    }

    /// Finds the program and reads the secrets of its environment. Both may change while the gate runs.
    fn launch(&self) -> Result<LaunchSpec, String> {
        let mut env = inherited_variables(INHERITED_VARIABLES);
        env.extend(FIXED_VARIABLES.map(|(name, value)| (name.into(), value.into())));
        env.push(("PATH".into(), self.search_path.clone()));
        for variable in &self.command.program.env {
            let value = match &variable.value {
                PlainOrSecret::Plain(value) => value.into(),
                PlainOrSecret::Secret(secret) => secrets::read(secret, &self.folder)?.expose_secret().into(),
            };
            env.push((variable.name.as_str().into(), value));
        }
        let program = find_credential_program(&self.command, &self.search_path, &self.folder)?;
        let args = self.command.args.iter().map(Into::into).collect();
        Ok(LaunchSpec { program, args, env, folder: self.folder.clone() })
    }
}

/// Gives the process its input, and collects its output until it has exited.
async fn finish(
    mut process: Child,
    group: ProcessGroup,
    input: &str,
    output: &mut Vec<u8>,
) -> Result<ExitStatus, String> {
    let pipes = process.stdin.take().zip(process.stdout.take()).zip(process.stderr.take());
    let ((mut stdin, stdout), mut stderr) = pipes.ok_or("has no pipes")?;
    // A command need not read its input, so a failure to write it is no fault.
    drop(stdin.write_all(input.as_bytes()).await);
    drop(stdin);
    let discarding = async {
        drop(tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await);
        std::future::pending().await
    };
    let collecting = async {
        let mut reading = std::pin::pin!(read_limited(stdout, output));
        let status = tokio::select! {
            read = &mut reading => {
                read?;
                process.wait().await
            }
            status = process.wait() => {
                drop(group);
                timeout(OUTPUT_DRAIN_TIMEOUT, reading).await.unwrap_or(Ok(()))?;
                status
            }
        };
        status.map_err(|error| format!("could not be waited for ({error})"))
    };
    tokio::select! {
        status = collecting => status,
        never = discarding => never,
    }
}

async fn read_limited(mut stdout: ChildStdout, output: &mut Vec<u8>) -> Result<(), String> {
    while stdout.read_buf(output).await.map_err(|error| format!("could not be read from ({error})"))? > 0 {
        if output.len() > MAX_OUTPUT_BYTES {
            return Err(format!("printed more than {} KiB", MAX_OUTPUT_BYTES >> 10));
        }
    }
    Ok(())
}
