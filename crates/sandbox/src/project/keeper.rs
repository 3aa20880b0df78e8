//! Makes and renews the mounts that guard the project. This runs in the sandbox's first process.
//!
//! A mount over a file disappears when a program outside replaces the file, as `git config` and most editors do. So
//! one thread keeps the capability to mount. No other thread has any capability, and no command inherits one.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, StatVfsMountFlags, Statx, StatxFlags, fstatvfs, openat, statx};
use rustix::io::retry_on_intr;
use rustix::mount::{MountFlags, UnmountFlags, mount_remount, unmount};
use rustix::thread::{CapabilitySet, CapabilitySets, UnshareFlags, set_capabilities};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use super::files::open_without_links;
use super::guards::{CONFIG_LINK_NAME, COPIES, GuardKind, GuardMount, OwnFolderMounts, STAGED_HOME, STAGED_TMP};
use super::own_mounts::{attach, copy_of_mount, put_in_place};

/// The first process's handle on the thread that mounts.
pub struct GuardKeeper {
    requests: SyncSender<RenewalRequest>,
}

/// A new list of guards and where to send the outcome, or `None` to restore the guards of the last list.
type RenewalRequest = Option<(Vec<GuardMount>, SyncSender<io::Result<()>>)>;

struct PlacedGuard {
    kind: GuardKind,
    /// While this is open, no other mount can get its id.
    mount: OwnedFd,
    /// The file or folder that the mount covers.
    covered: OwnedFd,
}

#[derive(Default)]
struct PlacedGuards {
    by_path: BTreeMap<PathBuf, PlacedGuard>,
}

impl GuardKeeper {
    /// Puts the sandbox's own folders in place, and gives up the calling thread's capabilities. Call this before any
    /// other thread exists, because such a thread would keep its capabilities and would not see the mounts.
    pub fn start(own: &OwnFolderMounts) -> io::Result<Self> {
        rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
        // Bubblewrap's mounts may belong to an outer user namespace, in which this process has no capability.
        #[expect(deprecated, reason = "`unshare` is unsafe only with the flag that unshares file descriptors")]
        rustix::thread::unshare(UnshareFlags::NEWNS)?;
        let folder = std::env::current_dir()?;
        // The home folder comes first, since it may be below `/tmp`.
        put_in_place(STAGED_HOME.as_ref(), &own.home)?;
        put_in_place(STAGED_TMP.as_ref(), "/tmp".as_ref())?;
        std::env::set_current_dir(folder).or_else(|_| std::env::set_current_dir("/"))?;

        let (requests, received) = sync_channel(1);
        let changes = File::open("/proc/thread-self/mountinfo")?;
        std::thread::Builder::new().spawn(move || serve(&received))?;
        let none = CapabilitySet::empty();
        set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
        for filter in namespace_filters().map_err(io::Error::other)? {
            seccompiler::apply_filter(&filter).map_err(io::Error::other)?;
        }
        let on_change = requests.clone();
        std::thread::Builder::new().spawn(move || {
            let wait = || retry_on_intr(|| poll(&mut [PollFd::new(&changes, PollFlags::PRI)], None));
            while wait().is_ok() && on_change.send(None).is_ok() {}
        })?;
        Ok(Self { requests })
    }

    /// Makes the mounts match `guards`. No command may run if this fails.
    pub fn renew(&self, guards: Vec<GuardMount>) -> io::Result<()> {
        let (reply, outcome) = sync_channel(1);
        let outcome = self.requests.send(Some((guards, reply))).ok().and_then(|()| outcome.recv().ok());
        outcome.unwrap_or_else(|| Err(io::Error::other("the thread that guards the project has stopped")))
    }
}

fn serve(requests: &Receiver<RenewalRequest>) {
    let (mut wanted, mut placed) = (BTreeMap::new(), PlacedGuards::default());
    for request in requests {
        let reply = request.map(|(guards, reply)| {
            wanted = guards.into_iter().map(|guard| (PathBuf::from(guard.path), guard.kind)).collect();
            reply
        });
        let outcome = placed.renew(&wanted);
        if let Some(reply) = reply {
            let _ = reply.send(outcome);
        }
    }
}

impl PlacedGuards {
    fn renew(&mut self, wanted: &BTreeMap<PathBuf, GuardKind>) -> io::Result<()> {
        for (_, unwanted) in self.by_path.extract_if(.., |path, _| !wanted.contains_key(path)) {
            unwanted.detach();
        }
        let mut outcome = Ok(());
        // The paths are sorted, so a folder comes before what is in it.
        for (path, kind) in wanted {
            if let Err(cause) = self.place(path, *kind) {
                outcome = outcome.and(Err(io::Error::other(format!("cannot guard {}: {cause}", path.display()))));
            }
        }
        outcome
    }

    fn place(&mut self, path: &Path, kind: GuardKind) -> io::Result<()> {
        let Some((parent, name)) = path.parent().zip(path.file_name().map(Path::new)) else { return Ok(()) };
        // A path that is gone has nothing to guard. If it comes back, the gate's inspection finds it.
        let Ok(folder) = open_without_links(parent, OFlags::PATH) else { return Ok(()) };
        let Ok(current) = status(&folder, name) else { return Ok(()) };
        let real_folder = self.by_path.get(parent).filter(|_| kind == GuardKind::Exempt).map(|guard| &guard.covered);
        let Ok(real) = real_folder.map_or(Ok(current), |real_folder| status(real_folder, name)) else { return Ok(()) };
        if let Some(earlier) = self.by_path.get(path) {
            let is_in_place = status(&earlier.mount, "".as_ref())?.stx_mnt_id == current.stx_mnt_id;
            if is_in_place && earlier.kind == kind && real.stx_ino == current.stx_ino {
                return Ok(());
            }
            earlier.detach();
        }

        let covered = openat(&folder, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
        let file_type = FileType::from_raw_mode(status(&covered, "".as_ref())?.stx_mode.into());
        let copies = |name: String| open_without_links(&Path::new(COPIES).join(name), OFlags::PATH);
        let (mount, is_read_only) = match (kind, file_type == FileType::Directory) {
            (GuardKind::FolderCopy(number), true) => (copy_of_mount(copies(number.to_string())?, ".".as_ref())?, false),
            (GuardKind::ConfigCopy(number), false) => {
                (copy_of_mount(copies(number.to_string())?, CONFIG_LINK_NAME.as_ref())?, false)
            }
            (GuardKind::Pinned | GuardKind::Exempt, _) => (copy_of_mount(real_folder.unwrap_or(&folder), name)?, false),
            // A link cannot be written to, so it is enough that the mount stops it from being replaced.
            _ => (copy_of_mount(&folder, name)?, file_type != FileType::Symlink),
        };
        attach(&mount, &folder, name)?;
        let placed = PlacedGuard { kind, mount, covered };
        if is_read_only {
            placed.make_read_only().inspect_err(|_| placed.detach())?;
        }
        self.by_path.insert(path.to_owned(), placed);
        Ok(())
    }
}

impl PlacedGuard {
    fn mount_path(&self) -> String {
        format!("/proc/self/fd/{}", self.mount.as_raw_fd())
    }

    fn make_read_only(&self) -> io::Result<()> {
        // The kernel refuses to drop a restriction that the mount came with.
        let mut flags = MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV;
        flags.set(MountFlags::NOEXEC, fstatvfs(&self.mount)?.f_flag.contains(StatVfsMountFlags::NOEXEC));
        Ok(mount_remount(self.mount_path(), flags, "")?)
    }

    /// Removes the mount, unless the kernel has done so already.
    fn detach(&self) {
        let _ = unmount(self.mount_path(), UnmountFlags::DETACH);
    }
}

fn status(folder: impl AsFd, name: &Path) -> io::Result<Statx> {
    let wanted = StatxFlags::MNT_ID | StatxFlags::INO | StatxFlags::TYPE;
    Ok(statx(folder, name, AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH, wanted)?)
}

/// Builds the seccomp filters that forbid a new mount namespace. A process in one would get no renewed guards, and
/// could remove a guarded file, because the kernel protects only the mount points of the caller's own namespace.
fn namespace_filters() -> Result<[BpfProgram; 2], seccompiler::BackendError> {
    let filter = |calls: &[i64], rules: Vec<SeccompRule>, error: i32| {
        // The x32 ABI has the same numbers for these calls, with bit 30 set.
        let variants: &[i64] = if cfg!(target_arch = "x86_64") { &[0, 0x4000_0000] } else { &[0] };
        let numbers = calls.iter().flat_map(|call| variants.iter().map(move |variant| call | variant));
        let (refused, refusal) =
            (numbers.map(|call| (call, rules.clone())), SeccompAction::Errno(error.cast_unsigned()));
        SeccompFilter::new(refused.collect(), SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?
            .try_into()
    };
    let flag = u64::from(libc::CLONE_NEWNS.cast_unsigned());
    let has_flag = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(flag), flag)?;
    // A filter cannot read the flags of `clone3`. If that call seems to be missing, programs fall back to `clone`.
    Ok([
        filter(&[libc::SYS_unshare, libc::SYS_clone], vec![SeccompRule::new(vec![has_flag])?], libc::EPERM)?,
        filter(&[libc::SYS_clone3], Vec::new(), libc::ENOSYS)?,
    ])
}
