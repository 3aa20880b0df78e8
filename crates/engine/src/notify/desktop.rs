//! Shows a notice on the desktop of the user who runs the gate.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;
use trainstop_core::Policy;
use trainstop_sandbox::{credential_search_path, find_program, inherited_variables};

const TIMEOUT: Duration = Duration::from_secs(5);
/// The variables through which a program finds the user's desktop.
const SESSION_VARIABLES: [&str; 7] =
    ["HOME", "LANG", "DBUS_SESSION_BUS_ADDRESS", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "XDG_RUNTIME_DIR"];
/// The script takes its text as arguments, so that no text is read as AppleScript.
const APPLESCRIPT: &str =
    "on run words_given\ndisplay notification (item 2 of words_given) with title (item 1 of words_given)\nend run";

/// The program that shows notices, if this machine has one.
pub(super) struct DesktopNotifier {
    program: Option<PathBuf>,
}

impl DesktopNotifier {
    /// The program runs outside any sandbox, so it is looked for only where an agent cannot have put it.
    pub fn find(policy: &Policy) -> Self {
        let name = if cfg!(target_os = "macos") { "osascript" } else { "notify-send" };
        Self { program: find_program(name.as_ref(), Some(&credential_search_path(policy))) }
    }

    /// Shows a notice. It is tried only once, because a machine may have no desktop, and a second attempt could show it
    /// twice.
    pub async fn show(&self, subject: &str, body: &str) {
        let Some(program) = &self.program else { return };
        let mut command = Command::new(program);
        if cfg!(target_os = "macos") {
            command.args(["-e", APPLESCRIPT, subject, body]);
        } else {
            // `notify-send` reads backslashes in the body as escapes, and the desktop reads the body as markup.
            let body = body.replace('\\', r"\\").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
            command.args(["--app-name=trainstop", "--", subject, &body]);
        }
        command.env_clear().envs(inherited_variables(&SESSION_VARIABLES)).current_dir("/").kill_on_drop(true);
        let running = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status();
        if !matches!(tokio::time::timeout(TIMEOUT, running).await, Ok(Ok(status)) if status.success()) {
            tracing::warn!("a notice could not be shown on the desktop");
        }
    }
}
