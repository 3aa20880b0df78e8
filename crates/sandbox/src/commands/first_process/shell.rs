//! Starts the shell that runs one command line, and learns the folder in which the line ended.

use std::ffi::{CString, OsStr, OsString};
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawn};
use nix::sys::signal::SigSet;
use rustix::io::{fcntl_dupfd_cloexec, ioctl_fionbio};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::commands::messages::ShellRequest;
use crate::environment::find_program;

/// The descriptor on which the shell prints its final folder. `sh` cannot name a higher one.
const FOLDER_DESCRIPTOR: i32 = 9;
const MAX_FOLDER_BYTES: usize = 4096;
const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// A shell, which leads a session and a process group of its own.
pub(super) struct StartedShell {
    pub pid: Pid,
    folder: PipeReader,
}

impl StartedShell {
    pub fn start(request: &ShellRequest, streams: Vec<OwnedFd>) -> io::Result<Self> {
        let (folder, folder_writer) = io::pipe()?;
        ioctl_fionbio(&folder, true)?;
        let folder_writer = fcntl_dupfd_cloexec(OwnedFd::from(folder_writer), FOLDER_DESCRIPTOR + 1)?;
        let mut actions = PosixSpawnFileActions::init()?;
        let streams: [OwnedFd; 3] = streams.try_into().map_err(|_| io::Error::other("its streams did not arrive"))?;
        for (stream, number) in streams.iter().zip(0..).chain([(&folder_writer, FOLDER_DESCRIPTOR)]) {
            actions.add_dup2(stream.as_raw_fd(), number)?;
        }
        let (program, args) = invocation(&request.shell, &request.line);
        let args = args.iter().map(|word| c_string(word.as_ref())).collect::<io::Result<Vec<_>>>()?;
        let (env, attributes) = (environment(request)?, attributes()?);

        std::env::set_current_dir(&request.folder).map_err(|cause| {
            io::Error::other(format!(
                "its folder, {}, cannot be entered in the sandbox: {cause}",
                request.folder.display()
            ))
        })?;
        let spawned = posix_spawn(&program, &actions, &attributes, &args, &env);
        drop(std::env::set_current_dir("/"));
        let pid = spawned.map_err(|cause| match cause {
            nix::Error::E2BIG => io::Error::other("the line is too long for a shell. Put it in a script"),
            _ => io::Error::other(format!("{} cannot start in the sandbox: {}", program.display(), cause.desc())),
        })?;
        Ok(Self { pid: Pid::from_raw(pid.as_raw()).ok_or(io::ErrorKind::InvalidData)?, folder })
    }

    pub fn signal(&self, number: i32) {
        // This fails only if the group has just gone.
        let _ = Signal::from_named_raw(number).map(|signal| kill_process_group(self.pid, signal));
    }

    /// Returns the folder that the shell printed. The line could print in its place, but gains nothing that `cd` would
    /// not give it, because anything other than a folder in the sandbox is ignored.
    pub fn final_folder(mut self) -> Option<PathBuf> {
        let mut printed = [0; MAX_FOLDER_BYTES];
        let length = self.folder.read(&mut printed).ok()?;
        let text = str::from_utf8(printed.get(..length)?).ok()?.strip_suffix('\n')?;
        let folder = Path::new(text);
        let is_real = folder.canonicalize().is_ok_and(|real| real == folder && real.is_dir());
        (is_real && !text.contains(char::is_control)).then(|| folder.to_owned())
    }
}

/// Returns the shell's path, and its arguments from the name on. No shell reads a startup file.
fn invocation(asked: &Path, line: &str) -> (PathBuf, Vec<String>) {
    let find = |name: &str| {
        let named = asked.ends_with(name).then_some(asked)?;
        find_program(named, None).or_else(|| find_program(name.as_ref(), Some(SYSTEM_PATH.as_ref())))
    };
    let (program, options, builtin) = match (find("bash"), find("zsh")) {
        (Some(bash), _) => (bash, ["bash", "--norc", "-c"].as_slice(), "builtin"),
        // By default zsh takes a word such as `====` for the name of a program, and fails.
        (_, Some(zsh)) => (zsh, ["zsh", "-f", "+o", "equals", "-c"].as_slice(), "builtin"),
        _ => ("/bin/sh".into(), ["sh", "-c"].as_slice(), "command"),
    };
    // `eval` keeps the line apart from what follows it, whatever it leaves open. The space keeps a line that starts with
    // a dash from being read as an option.
    let quoted = line.replace('\'', r"'\''");
    let print_folder = format!("{{ set +x -- \"$?\"; \\{builtin} pwd -P >&{FOLDER_DESCRIPTOR} || :; }} 2>/dev/null");
    let script = format!("eval ' {quoted}' {FOLDER_DESCRIPTOR}>&-; {print_folder}; exit \"$1\"");
    (program, options.iter().map(|word| (*word).to_owned()).chain([script]).collect())
}

fn environment(request: &ShellRequest) -> io::Result<Vec<CString>> {
    let given = request.env.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str()));
    // Of two variables with one name, the map keeps the later.
    let variables = std::collections::BTreeMap::from_iter(given.chain([("PWD".as_ref(), request.folder.as_ref())]));
    variables.into_iter().map(|(name, value)| c_string(&OsString::from_iter([name, "=".as_ref(), value]))).collect()
}

/// The shell gets a new session, and none of the blocked or ignored signals that it would inherit.
fn attributes() -> io::Result<PosixSpawnAttr> {
    let mut attributes = PosixSpawnAttr::init()?;
    let new_session = PosixSpawnFlags::from_bits_retain(libc::POSIX_SPAWN_SETSID.into());
    attributes
        .set_flags(new_session | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF | PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK)?;
    attributes.set_sigdefault(&SigSet::all())?;
    attributes.set_sigmask(&SigSet::empty())?;
    Ok(attributes)
}

fn c_string(text: &OsStr) -> io::Result<CString> {
    CString::new(text.as_bytes()).map_err(|_| io::Error::other("it contains a zero byte"))
}
