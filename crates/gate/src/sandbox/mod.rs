//! A sandbox on bubblewrap, for an agent or for a program that the gate starts.
//!
//! It has a network of its own, with nothing on it. The one way out is a socket to the [`proxy`], which `inside`, the
//! sandbox's first process, offers on a loopback port.

mod control;
#[cfg(target_os = "linux")]
pub mod inside;
mod mounts;
mod plan;
mod proxy;

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use tempfile::TempDir;
use tokio_util::task::AbortOnDropHandle;
use trainstop_core::Policy;
use trainstop_core::policy::Agent;
use trainstop_mcp::client::Launch;

pub use self::control::Ending;
use self::control::{Control, Order};
pub use self::plan::Plan;
use crate::SetupError;
use crate::secrets::{Secrets, inherited};

/// The hidden command that [`inside`] is behind.
pub const INSIDE_COMMAND: &str = "sandbox-inside";
/// These are inside the sandbox.
const PROGRAM: &str = "/run/trainstop/bin/trainstop";
const SOCKETS: &str = "/run/trainstop/sockets";
const PROXY_SOCKET: &str = "proxy";
const CONTROL_SOCKET: &str = "control";
/// Bubblewrap runs unconfined, so it is taken from no folder that an earlier sandbox could have written to.
const TRUSTED_FOLDERS: [&str; 4] = ["/usr/bin", "/usr/local/bin", "/bin", "/nix/store"];
const TRIAL_TIMEOUT: Duration = Duration::from_secs(10);
/// All that an agent gets of the caller's own environment.
const AGENT_INHERITS: [&str; 7] = ["PATH", "HOME", "TERM", "COLORTERM", "LANG", "LC_ALL", "TZ"];

/// A sandbox starts this same program again. One that only links the library would run its own `main` there.
static HAS_INSIDE_COMMAND: AtomicBool = AtomicBool::new(false);

/// One program's. Dropping it closes its way out.
pub struct Sandbox {
    control: Control,
    /// The policy file and the secrets, where they lie in a writable folder and so are guarded less well.
    exposed: Vec<PathBuf>,
    _proxy: AbortOnDropHandle<()>,
    _sockets: TempDir,
}

/// Why there is no sandbox. Nothing is ever run without one in its place.
#[derive(Debug, thiserror::Error)]
#[error("there can be no sandbox, so nothing was run: {0}")]
pub struct Unconfinable(pub String);

impl Sandbox {
    /// Gives what to start in place of `launch`.
    pub fn prepare(plan: &Plan, Launch { program, args, mut env, .. }: Launch) -> Result<(Launch, Self), Unconfinable> {
        if !HAS_INSIDE_COMMAND.load(Ordering::Relaxed) {
            return Err("only the `trainstop` program can make one, and the gate is a library in another".into());
        }
        let bubblewrap = find_bubblewrap()?;
        let sockets =
            tempfile::Builder::new().prefix("trainstop-").permissions(PermissionsExt::from_mode(0o700)).tempdir()?;
        let mounts::Layout { mut options, shown, exposed } = mounts::lay_out(plan, &bubblewrap, sockets.path())?;
        // As the first process, `inside` is beyond the reach of the others, and its end is the end of them all.
        let isolation = ["--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--die-with-parent", "--as-pid-1"];
        options.extend(isolation.into_iter().chain(["--", PROGRAM, INSIDE_COMMAND]).map(Into::into));

        env.extend(plan.proxy_variables());
        let order = Order { port: plan.port(), program: program.into(), args, env, shown };
        let control = Control::start(&sockets.path().join(CONTROL_SOCKET), &order)?;
        let proxy = proxy::start(&sockets.path().join(PROXY_SOCKET), plan)?;
        // The program's variables go over the control socket. One such as LD_PRELOAD must not act on bubblewrap.
        let launch = Launch { program: bubblewrap, args: options, env: Vec::new(), folder: "/".into() };
        Ok((launch, Self { control, exposed, _proxy: proxy, _sockets: sockets }))
    }

    /// To be asked once bubblewrap has exited, whose own exit code cannot tell these apart.
    pub async fn ending(self) -> Ending {
        self.control.ending().await
    }

    /// Runs one with nothing in it, and gives what it would leave exposed.
    pub async fn try_out(plan: &Plan) -> Result<Vec<PathBuf>, Unconfinable> {
        let nothing =
            Launch { program: PROGRAM.into(), args: vec!["--version".into()], env: Vec::new(), folder: PathBuf::new() };
        let (launch, sandbox) = Self::prepare(plan, nothing)?;
        let ((process, _group), exposed) = (launch.spawn()?, sandbox.exposed.clone());
        let output = tokio::time::timeout(TRIAL_TIMEOUT, process.wait_with_output()).await;
        let said = output.map_err(|_| "bubblewrap did not start in time")??.stderr;
        if sandbox.ending().await == Ending::Exited(0) {
            return Ok(exposed);
        }
        let hint = "It needs unprivileged user namespaces, which containers and some distributions turn off";
        Err(Unconfinable(format!("bubblewrap cannot work here ({}). {hint}", String::from_utf8_lossy(&said).trim())))
    }
}

/// Says that this program answers to [`INSIDE_COMMAND`]. Until then there is no sandbox.
pub fn declare_inside_command() {
    HAS_INSIDE_COMMAND.store(true, Ordering::Relaxed);
}

/// An agent's command, with its token, the way to the gate, and the variables that the policy adds.
pub fn agent_launch(
    command: &[OsString],
    plan: &Plan,
    policy: &Policy,
    agent: &Agent,
    token: &SecretString,
) -> Result<Launch, SetupError> {
    let mut env = inherited(&AGENT_INHERITS);
    for variable in &agent.sandbox.env {
        env.push((variable.name.as_str().into(), Secrets { policy }.value_of(variable)?.expose_secret().into()));
    }
    // So that `trainstop mcp` works inside.
    let mut path = OsString::from(Path::new(PROGRAM).with_file_name("").components().as_path());
    path.extend([
        OsStr::new(":"),
        env.iter().rfind(|(name, _)| name == "PATH").map_or(OsStr::new("/usr/bin:/bin"), |(_, path)| path),
    ]);
    let own =
        [("PATH", path), ("TRAINSTOP_URL", plan.proxy_url().into()), ("TRAINSTOP_TOKEN", token.expose_secret().into())];
    env.extend(own.map(|(name, value)| (name.into(), value)));
    let (program, args) =
        (command.first().cloned().unwrap_or_default().into(), command.iter().skip(1).cloned().collect());
    Ok(Launch { program, args, env, folder: plan.folder.clone() })
}

/// What to tell a person of a file that [`Sandbox::try_out`] gave.
pub fn exposure_of(file: &Path) -> String {
    let risk =
        "is in a folder that the agent can write. If you replace it while the agent runs, it is unguarded for a moment";
    format!("{} {risk}. Keep it elsewhere", file.display())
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

fn find_bubblewrap() -> Result<PathBuf, Unconfinable> {
    if let Some(named) = std::env::var_os("TRAINSTOP_BUBBLEWRAP") {
        return Ok(find_program(named.as_ref(), None).ok_or("TRAINSTOP_BUBBLEWRAP is not the whole path of a program")?);
    }
    let missing = "bubblewrap is not installed. It needs Linux; on Debian or Ubuntu, run `apt install bubblewrap`";
    let found = find_program("bwrap".as_ref(), std::env::var_os("PATH").as_deref()).ok_or(missing)?.canonicalize()?;
    if found.ends_with("bwrap") && TRUSTED_FOLDERS.iter().any(|folder| found.starts_with(folder)) {
        return Ok(found);
    }
    let advice = "If you trust it, name it in TRAINSTOP_BUBBLEWRAP";
    Err(Unconfinable(format!("the bubblewrap on the PATH, {}, is not the system's. {advice}", found.display())))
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
