//! The helpers that the black-box tests share: a [`Gate`] process, its callers, and the mock upstreams [`McpMock`] and
//! [`HttpMock`].
//!
//! Do not sleep to let something happen. Poll with [`eventually`], or pause a tool with [`McpMock::block`].

mod api;
mod bridge;
mod caller;
mod command;
mod database;
mod gate;
mod hook;
mod http;
mod mcp;
mod mock;
mod oauth;
mod policy;
mod shop;
mod terminal;

use std::time::{Duration, Instant};

pub use serde_json::{Value, json};

pub use self::api::{HttpMock, Reply, Request};
pub use self::caller::Caller;
pub use self::command::{Command, Output};
pub use self::database::require_sqlite;
pub use self::gate::Gate;
pub use self::hook::HOSTS;
pub use self::http::{Headers, Pending, Response, send};
pub use self::mcp::{Generation, McpClient, verdict};
pub use self::mock::{Answer, Flavour, McpMock, become_pipe_if_asked, definition};
pub use self::oauth::{OAuthMock, parameters, run_login, run_with_browser, visit};
pub use self::policy::{TOTP_SECRET, base_policy, desk_policy, message, policy, ticket, token, totp};
pub use self::shop::{order, refund, shop, shop_policy};

/// The longest that a test waits for anything. Only a failing test reaches this timeout.
const WAIT_TIMEOUT: Duration = Duration::from_secs(90);

/// Defines a module with one test for each variant. Each test passes its variant to the function that has the module's
/// name.
macro_rules! test_each {
    ($claim:ident: $($name:ident = $variant:expr),+) => {
        mod $claim {
            $(#[test] fn $name() { super::$claim($variant) })+
        }
    };
}

macro_rules! test_each_flavour {
    ($claim:ident) => {
        test_each!($claim:
            legacy_http = crate::rig::Flavour::LegacyHttp,
            session_http = crate::rig::Flavour::SessionHttp,
            modern_http = crate::rig::Flavour::ModernHttp,
            legacy_stdio = crate::rig::Flavour::LegacyStdio,
            modern_stdio = crate::rig::Flavour::ModernStdio);
    };
}

macro_rules! test_each_generation {
    ($claim:ident) => {
        test_each!($claim: legacy = crate::rig::Generation::Legacy, modern = crate::rig::Generation::Modern);
    };
}

/// Starts a mock help desk, and a gate in front of it that uses [`desk_policy`].
pub fn desk() -> (McpMock, Gate) {
    desk_of(Flavour::ModernHttp)
}

pub fn desk_of(flavour: Flavour) -> (McpMock, Gate) {
    let mock = McpMock::desk(flavour);
    let gate = Gate::start(&desk_policy(&mock));
    (mock, gate)
}

/// Polls until `holds` returns true, and fails the test on a timeout. `what` describes the condition in the failure
/// message.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Runs `job` on `count` threads that start together.
pub fn at_once<T: Send>(count: usize, job: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (start, job) = (&std::sync::Barrier::new(count), &job);
    std::thread::scope(|scope| {
        let spawn = |index| {
            scope.spawn(move || {
                start.wait();
                job(index)
            })
        };
        Vec::from_iter((0..count).map(spawn)).into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

/// Returns the string `field` of each item in a JSON array.
#[track_caller]
pub fn column<'a>(items: &'a Value, field: &str) -> Vec<&'a str> {
    items.as_array().unwrap_or_else(|| panic!("{items} is not a list")).iter().map(|item| text(&item[field])).collect()
}

#[track_caller]
pub fn assert_contains(whole: &str, part: &str) {
    assert!(whole.contains(part), "{part:?} is not in:\n{whole}");
}
