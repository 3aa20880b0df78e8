//! Starts a program inside bubblewrap, and finds out afterwards how the program ended.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use secrecy::SecretString;
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;
use trainstop_mcp::client::LaunchSpec;

use crate::authority::CertificateAuthority;
use crate::control::{CommandExit, ControlSocket, SetupRequest, StartRequest};
use crate::environment::{find_program, is_system_program};
use crate::error::SandboxError;
use crate::network::{Entrance, SandboxNetwork};
use crate::paths::{BUNDLE_FILE, CONTROL_SOCKET, HOSTS_FILE, PROGRAM};
use crate::plan::SandboxPlan;
use crate::proxy::{GateLink, Inspector, Proxy};
use crate::{git, mounts, trust};

/// The hidden `trainstop` subcommand that runs the sandbox's first process.
pub const INSIDE_COMMAND: &str = "sandbox-inside";
const SYSTEM_HOSTS: &str = "/etc/hosts";
const TRIAL_TIMEOUT: Duration = Duration::from_secs(10);

/// The `trainstop` program, which every sandbox runs as its first process. The current executable is not assumed to be
/// that, because a program that only links the library would run its own `main` there instead.
static INSIDE_PROGRAM: OnceLock<PathBuf> = OnceLock::new();

/// The parent's handle on the sandbox of one program. Dropping it stops the proxy, which is the program's only access
/// to the network.
pub struct Sandbox {
    control: ControlSocket,
    /// The policy file and secret files that are in a writable folder, where the sandbox protects them less well.
    exposed: Vec<PathBuf>,
    _proxy: AbortOnDropHandle<()>,
    _own_files: TempDir,
}

/// What every kind of sandbox is made from.
pub(crate) struct SandboxParts {
    pub bubblewrap: PathBuf,
    /// Bubblewrap's options, without the command of the first process.
    pub options: Vec<OsString>,
    pub setup: SetupRequest,
    pub entrances: Vec<Entrance>,
    pub own_files: TempDir,
    pub exposed: Vec<PathBuf>,
}

impl Sandbox {
    /// Sets up a sandbox that cannot reach the gate, and returns it with the bubblewrap command that the caller must
    /// start instead of the given command.
    pub fn prepare(plan: &SandboxPlan, launch: LaunchSpec) -> Result<(LaunchSpec, Self), SandboxError> {
        Self::assemble(plan, launch, None, None)
    }

    /// Works like [`Self::prepare`], for an agent. The proxy uses `token` to give the agent's traffic to the gate.
    pub async fn prepare_for_agent(
        plan: &SandboxPlan,
        launch: LaunchSpec,
        token: &SecretString,
    ) -> Result<(LaunchSpec, Self), SandboxError> {
        let gate = GateLink::new(plan.gate.as_ref().ok_or("an agent's sandbox needs the gate's address")?, token)?;
        let inspector = Inspector { gate, authority: CertificateAuthority::new(SystemTime::now())? };
        let git_identity = git::identity_config(&plan.folder).await;
        Self::assemble(plan, launch, Some(inspector), git_identity)
    }

    fn assemble(
        plan: &SandboxPlan,
        LaunchSpec { program, args, mut env, .. }: LaunchSpec,
        inspector: Option<Inspector>,
        git_identity: Option<String>,
    ) -> Result<(LaunchSpec, Self), SandboxError> {
        let SandboxParts { bubblewrap, mut options, setup, entrances, own_files, exposed } =
            SandboxParts::new(plan, inspector.as_ref(), git_identity)?;
        options.extend(["--", PROGRAM, INSIDE_COMMAND].map(Into::into));
        env.extend(plan.proxy_variables());
        let (listening, listeners) = oneshot::channel();
        let control = ControlSocket::start(
            &own_files.path().join(CONTROL_SOCKET),
            setup,
            move |outcomes| {
                listening.send(usable_listeners(outcomes, entrances)?).or(Err("the proxy has stopped".into()))
            },
            StartRequest { program: program.into(), args, env },
        )?;
        let proxy = Proxy::new(plan, inspector)?;
        let proxy = tokio::spawn(async move { proxy.serve(listeners.await.unwrap_or_default()).await });
        // The program's environment is sent over the control socket, because a variable such as LD_PRELOAD must not
        // affect bubblewrap.
        let launch = LaunchSpec { program: bubblewrap, args: options, env: Vec::new(), folder: "/".into() };
        Ok((launch, Self { control, exposed, _proxy: AbortOnDropHandle::new(proxy), _own_files: own_files }))
    }

    /// Returns how the program ended. Call this after bubblewrap has exited. Bubblewrap's own exit code cannot
    /// distinguish a program that failed from a sandbox that failed.
    pub async fn command_exit(self) -> CommandExit {
        self.control.command_exit().await
    }

    /// Tests that a sandbox works by running `trainstop --version` in it. Returns the policy file and secret files that
    /// the plan leaves in a writable folder.
    pub async fn probe(plan: &SandboxPlan) -> Result<Vec<PathBuf>, SandboxError> {
        let trial = LaunchSpec {
            program: PROGRAM.into(),
            args: vec!["--version".into()],
            env: Vec::new(),
            folder: PathBuf::new(),
        };
        let (launch, sandbox) = Self::prepare(plan, trial)?;
        let ((process, _group), exposed) = (launch.spawn()?, sandbox.exposed.clone());
        let output = tokio::time::timeout(TRIAL_TIMEOUT, process.wait_with_output()).await;
        let stderr = output.map_err(|_| "bubblewrap did not start in time")??.stderr;
        if sandbox.command_exit().await == CommandExit::Exited(0) {
            return Ok(exposed);
        }
        Err(SandboxError::from_bubblewrap(&String::from_utf8_lossy(&stderr)))
    }
}

impl SandboxParts {
    pub fn new(
        plan: &SandboxPlan,
        inspector: Option<&Inspector>,
        git_identity: Option<String>,
    ) -> Result<Self, SandboxError> {
        let embedded =
            "only the `trainstop` program can create a sandbox, and this gate is embedded in another program";
        let program = INSIDE_PROGRAM.get().ok_or(embedded)?;
        let bubblewrap = find_bubblewrap()?;
        let SandboxNetwork { entrances, host_lines } = SandboxNetwork::of(plan);
        let own_files =
            tempfile::Builder::new().prefix("trainstop-").permissions(PermissionsExt::from_mode(0o700)).tempdir()?;
        let covers = write_own_files(own_files.path(), inspector, &host_lines)?;
        let mounts::MountLayout { options, shown, exposed, covered, scratch_git_config } =
            mounts::lay_out(plan, &bubblewrap, program, own_files.path(), &covers)?;
        // With `--as-pid-1`, other processes in the sandbox cannot kill the first process, and they are all killed when
        // it exits. These options come first, because the layout's may give the first process a capability back.
        let isolation = ["--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--die-with-parent", "--as-pid-1"];
        let options = isolation.into_iter().map(Into::into).chain(options).collect();
        let addresses = entrances.iter().map(|entrance| entrance.address).collect();
        let scratch_files = Vec::from_iter(scratch_git_config.zip(git_identity));
        let setup = SetupRequest { addresses, shown, unguarded: covered, scratch_files };
        Ok(Self { bubblewrap, options, setup, entrances, own_files, exposed })
    }
}

/// Declares that `program` implements [`INSIDE_COMMAND`]. No sandbox can be created until this has been called.
pub fn declare_inside_program(program: PathBuf) {
    INSIDE_PROGRAM.get_or_init(|| program);
}

/// Returns the warning to show for a file that [`Sandbox::probe`] reported.
pub fn exposure_warning(file: &Path) -> String {
    let risk =
        "is in a folder that the agent can write. If you replace it while the agent runs, it is unguarded for a moment";
    format!("{} {risk}. Keep it elsewhere", file.display())
}

/// Writes the sandbox's trusted roots and host names into `folder`. Returns the system's files that they replace, each
/// with the name of its replacement.
fn write_own_files(
    folder: &Path,
    inspector: Option<&Inspector>,
    host_lines: &str,
) -> io::Result<Vec<(&'static Path, &'static str)>> {
    let mut covers = Vec::new();
    if let Some(Inspector { authority, .. }) = inspector {
        fs::write(folder.join(BUNDLE_FILE), trust::combined_bundle(&authority.certificate_pem()))?;
        covers.extend(trust::system_bundle().map(|bundle| (bundle, BUNDLE_FILE)));
    }
    if !host_lines.is_empty() {
        let system = fs::read_to_string(SYSTEM_HOSTS).unwrap_or_default();
        fs::write(folder.join(HOSTS_FILE), format!("{host_lines}{system}"))?;
        covers.push((Path::new(SYSTEM_HOSTS), HOSTS_FILE));
    }
    Ok(covers)
}

/// Pairs each listener with its entrance. Only the proxy's own port is essential, since an upstream can still be
/// reached through that.
pub(crate) fn usable_listeners(
    outcomes: Vec<io::Result<TcpListener>>,
    entrances: Vec<Entrance>,
) -> Result<Vec<(TcpListener, Entrance)>, String> {
    let mut listeners = Vec::new();
    for (outcome, entrance) in outcomes.into_iter().zip(entrances) {
        let address = entrance.address;
        match (outcome, &entrance.upstream) {
            (Ok(listener), _) => listeners.push((listener, entrance)),
            (Err(cause), None) => return Err(format!("the proxy cannot listen on {address} in the sandbox: {cause}")),
            // A machine without IPv6 has no `::1`, and no program looks for `localhost` there.
            (Err(cause), Some(_)) if cause.kind() == io::ErrorKind::AddrNotAvailable && address.is_ipv6() => {}
            (Err(cause), Some(url)) => tracing::warn!("the sandbox cannot offer {url} on {address}: {cause}"),
        }
    }
    Ok(listeners)
}

/// Finds bubblewrap. It runs unconfined, so one from the `PATH` is used only if it is the system's.
fn find_bubblewrap() -> Result<PathBuf, SandboxError> {
    if let Some(named) = std::env::var_os("TRAINSTOP_BUBBLEWRAP") {
        return Ok(find_program(named.as_ref(), None).ok_or("TRAINSTOP_BUBBLEWRAP is not the whole path of a program")?);
    }
    let missing = "bubblewrap is not installed. It needs Linux; on Debian or Ubuntu, run `apt install bubblewrap`";
    let found = find_program("bwrap".as_ref(), std::env::var_os("PATH").as_deref()).ok_or(missing)?.canonicalize()?;
    if is_system_program(&found, "bwrap") {
        return Ok(found);
    }
    let advice = "If you trust it, name it in TRAINSTOP_BUBBLEWRAP";
    Err(SandboxError(format!("the bubblewrap on the PATH, {}, is not the system's. {advice}", found.display())))
}
