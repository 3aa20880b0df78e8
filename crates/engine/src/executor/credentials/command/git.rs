//! Writes the input of `git credential fill` and reads its output, in the format that git-credential(1) describes.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use url::{Position, Url};

use super::PrintedToken;

/// Returns the lines that ask for the password at `server`. Neither a parsed URL nor a policy's user name can hold a
/// line break, so neither can add a line.
pub(super) fn request(server: &Url, username: Option<&str>) -> String {
    let host = match &server[Position::BeforeHost..Position::AfterPort] {
        // These hosts take the same token as the one that Git speaks to, which is the only one that Git knows of.
        "api.github.com" | "uploads.github.com" => "github.com",
        host => host,
    };
    let username = username.map_or(String::new(), |name| format!("username={name}\n"));
    format!("protocol={}\nhost={host}\n{username}\n", server.scheme())
}

pub(super) fn parse_answer(output: &str) -> Result<PrintedToken, &'static str> {
    let field = |name: &str| {
        let mut fields = output.lines().filter_map(|line| line.split_once('='));
        fields.rfind(|(key, _)| *key == name).map(|(_, value)| value).filter(|value| !value.is_empty())
    };
    let token = field("password").ok_or("printed no password")?.into();
    let expiry_seconds = field("password_expiry_utc").and_then(|seconds| seconds.parse().ok());
    let expiry = expiry_seconds.and_then(|seconds| UNIX_EPOCH.checked_add(Duration::from_secs(seconds)));
    let lifetime = expiry.map(|expiry| expiry.duration_since(SystemTime::now())).transpose();
    let lifetime = lifetime.map_err(|_| "printed a password that has expired")?;
    Ok(PrintedToken { token, username: field("username").map(str::to_owned), lifetime })
}
