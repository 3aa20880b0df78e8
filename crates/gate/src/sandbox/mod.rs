//! A sandbox on bubblewrap, for an agent or for a program that the gate starts.
//!
//! It has a network of its own, with nothing on it. The one way out is a socket to the [`proxy`], which `inside`, the
//! sandbox's first process, offers on a loopback port.

#[cfg(target_os = "linux")]
pub mod inside;
mod mounts;
mod plan;
mod proxy;

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use tempfile::TempDir;
use tokio_util::task::AbortOnDropHandle;
use trainstop_core::Policy;
use trainstop_core::policy::Agent;
use trainstop_mcp::client::Launch;

pub use self::plan::Plan;
use crate::secrets::{Secrets, inherited};

/// The hidden command that [`inside`] is behind.
pub const INSIDE_COMMAND: &str = "sandbox-inside";
/// These are inside the sandbox.
const PROGRAM: &str = "/run/trainstop/bin/trainstop";
const SOCKET: &str = "/run/trainstop/proxy.sock";
const TRIAL_TIMEOUT: Duration = Duration::from_secs(5);
/// All that an agent gets of the caller's own environment.
const AGENT_INHERITS: [&str; 7] = ["PATH", "HOME", "TERM", "COLORTERM", "LANG", "LC_ALL", "TZ"];

/// Ready to run programs in. Dropping it closes its way out.
pub struct Sandbox {
    bubblewrap: PathBuf,
    options: Vec<OsString>,
    folder: PathBuf,
    port: u16,
    _proxy: AbortOnDropHandle<()>,
    _socket_folder: TempDir,
}

/// Why there is no sandbox. Nothing is ever run without one in its place.
#[derive(Debug, thiserror::Error)]
#[error("there can be no sandbox, so nothing was run: {0}")]
pub struct Unconfinable(String);

impl Sandbox {
    /// Sets it up, and tries it once with nothing in it.
    pub async fn prepare(plan: &Plan) -> Result<Self, Unconfinable> {
        let missing = "bubblewrap is not installed. It needs Linux; on Debian or Ubuntu, run `apt install bubblewrap`";
        let bubblewrap = find_program("bwrap".as_ref(), std::env::var_os("PATH").as_deref()).ok_or(missing)?;
        let socket_folder =
            tempfile::Builder::new().prefix("trainstop-").permissions(PermissionsExt::from_mode(0o700)).tempdir()?;
        let socket = socket_folder.path().join("proxy.sock");
        let (mut options, folder) = mounts::options(plan, &bubblewrap, &socket)?;
        // As the first process, `inside` is beyond the reach of the others, and its end is the end of them all.
        let isolation = ["--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--die-with-parent", "--as-pid-1"];
        options.extend(isolation.map(Into::into));

        let proxy = proxy::start(&socket, plan)?;
        let sandbox =
            Self { bubblewrap, options, folder, port: plan.port(), _proxy: proxy, _socket_folder: socket_folder };
        sandbox.try_out().await?;
        Ok(sandbox)
    }

    /// The same program, to be run inside.
    pub fn wrap(&self, Launch { program, args, mut env, .. }: Launch) -> Launch {
        let own = ["--", PROGRAM, INSIDE_COMMAND, &self.port.to_string(), "--"].map(OsString::from);
        let proxy = format!("http://127.0.0.1:{}", self.port);
        env.extend(
            ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"].map(|name| (name.into(), (&proxy).into())),
        );
        // Node takes no notice of those without this.
        env.push(("NODE_USE_ENV_PROXY".into(), "1".into()));
        let args = self.options.iter().cloned().chain(own).chain([program.into()]).chain(args).collect();
        Launch { program: self.bubblewrap.clone(), args, env, folder: self.folder.clone() }
    }

    /// An agent's command, with its token, the way to the gate, and the variables that the policy adds.
    pub fn wrap_agent(
        &self,
        command: &[OsString],
        policy: &Policy,
        agent: &Agent,
        token: &SecretString,
    ) -> Result<Launch, crate::SetupError> {
        let mut env = inherited(&AGENT_INHERITS);
        for variable in &agent.sandbox.env {
            env.push((variable.name.as_str().into(), Secrets { policy }.value_of(variable)?.expose_secret().into()));
        }
        // So that `trainstop mcp` works inside.
        let mut path = OsString::from(Path::new(PROGRAM).with_file_name(":"));
        path.push(env.iter().rfind(|(name, _)| name == "PATH").map_or(OsStr::new("/usr/bin:/bin"), |(_, path)| path));
        let url = format!("http://127.0.0.1:{}", self.port);
        env.extend(
            [("PATH", path), ("TRAINSTOP_URL", url.into()), ("TRAINSTOP_TOKEN", token.expose_secret().into())]
                .map(|(name, value)| (name.into(), value)),
        );
        let (program, args) =
            (command.first().cloned().unwrap_or_default().into(), command.iter().skip(1).cloned().collect());
        Ok(self.wrap(Launch { program, args, env, folder: self.folder.clone() }))
    }

    async fn try_out(&self) -> Result<(), Unconfinable> {
        let nothing =
            Launch { program: PROGRAM.into(), args: vec!["--version".into()], env: Vec::new(), folder: PathBuf::new() };
        let (process, _group) = self.wrap(nothing).spawn()?;
        let output = tokio::time::timeout(TRIAL_TIMEOUT, process.wait_with_output())
            .await
            .map_err(|_| "bubblewrap did not start in time")??;
        if output.status.success() {
            return Ok(());
        }
        let said = String::from_utf8_lossy(&output.stderr);
        let hint = "It needs unprivileged user namespaces, which containers and some distributions turn off";
        Err(Unconfinable(format!("bubblewrap cannot work here ({}). {hint}", said.trim())))
    }
}

/// Where a program is, if it is there: on `path`, unless it has a slash. No relative entry of `path` counts, since
/// that would be the working folder.
pub(crate) fn find_program(program: &Path, path: Option<&OsStr>) -> Option<PathBuf> {
    let is_runnable =
        |file: &PathBuf| file.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
    let folders = path.into_iter().flat_map(std::env::split_paths).filter(|folder| folder.is_absolute());
    folders
        .map(|folder| folder.join(program))
        .chain(program.is_absolute().then(|| program.to_owned()))
        .find(is_runnable)
}

impl Unconfinable {
    pub fn cause(self) -> String {
        self.0
    }
}

impl From<&str> for Unconfinable {
    fn from(why: &str) -> Self {
        Self(why.to_owned())
    }
}

impl From<std::io::Error> for Unconfinable {
    fn from(error: std::io::Error) -> Self {
        Self(error.to_string())
    }
}
