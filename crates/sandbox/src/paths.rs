//! The fixed paths that a program sees inside every sandbox.

/// The path at which the `trainstop` program is mounted.
pub const PROGRAM: &str = "/run/trainstop/bin/trainstop";
/// The read-only folder that holds the files which the parent makes for one sandbox. Their names follow.
pub const OWN_FILES: &str = "/run/trainstop/files";
/// The socket over which the sandbox's first process receives the command to run, and reports how it ended.
pub const CONTROL_SOCKET: &str = "control";
/// The trusted root certificates, with the sandbox's own authority among them.
pub const BUNDLE_FILE: &str = "ca-bundle.pem";
/// The file that takes the place of `/etc/hosts`.
pub const HOSTS_FILE: &str = "hosts";
/// The socket on which the gate hears `trainstop outside`. Only a command sandbox has it.
pub const OUTSIDE_SOCKET: &str = "outside";
/// The folder of the scripts that stand in for programs such as `ssh`. Only a command sandbox has it.
pub const SHIMS_FOLDER: &str = "shims";
