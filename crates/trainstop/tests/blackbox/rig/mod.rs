//! What the tests stand on: a [`Gate`] process, its callers, and [`Mock`] and [`Api`] servers behind it.
//!
//! Nothing here sleeps in order to let something happen. Wait with [`eventually`], or stop a tool with [`Mock::block`].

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
mod policy;
mod shop;

use std::time::{Duration, Instant};

pub use serde_json::{Value, json};

pub use self::api::{Api, Reply, Request};
pub use self::caller::Caller;
pub use self::command::Command;
pub use self::database::on_sqlite;
pub use self::gate::Gate;
pub use self::hook::HOSTS;
pub use self::http::{Headers, Response, send};
pub use self::mcp::{Generation, McpClient, verdict};
pub use self::mock::{Answer, Flavour, Mock, become_pipe_if_asked, definition};
pub use self::policy::{TOTP_SECRET, cast, desk_policy, message, policy, ticket, token, totp};
pub use self::shop::{order, refund, shop, shop_policy};

/// Only a test that is going to fail ever waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

/// Makes a module of tests that call the function of the same name, once for each of the variants.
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

/// A help desk, and a gate in front of it with [`desk_policy`].
pub fn desk() -> (Mock, Gate) {
    desk_of(Flavour::ModernHttp)
}

pub fn desk_of(flavour: Flavour) -> (Mock, Gate) {
    let mock = Mock::desk(flavour);
    let gate = Gate::start(&desk_policy(&mock));
    (mock, gate)
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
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

/// One text field of each item of a list.
#[track_caller]
pub fn column<'a>(items: &'a Value, field: &str) -> Vec<&'a str> {
    items.as_array().unwrap_or_else(|| panic!("{items} is not a list")).iter().map(|item| text(&item[field])).collect()
}

#[track_caller]
pub fn assert_contains(whole: &str, part: &str) {
    assert!(whole.contains(part), "{part:?} is not in:\n{whole}");
}
