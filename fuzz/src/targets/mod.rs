//! The fuzz targets. Each is a function that takes arbitrary bytes, feeds them to a parser, and panics if a property
//! does not hold.
//!
//! `cargo test` runs each target briefly (`crates/engine/tests/engine/fuzz.rs`), and `fuzz/run` runs them under libFuzzer.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod audit;
mod cel;
mod destination;
mod git;
mod hook;
mod http_request;
mod json;
mod loading;
mod mcp;
mod provenance;
mod proxy;
mod rig;
mod shell;
mod sql;
mod template;

pub struct Target {
    pub name: &'static str,
    pub check: fn(&[u8]),
    pub seeds: &'static [&'static str],
}

pub const ALL: &[Target] = &[
    json::JSON,
    json::NUMBER,
    template::TEMPLATE,
    template::REQUEST,
    destination::EMAIL,
    destination::URL,
    destination::PATH,
    destination::LINKS,
    destination::PATTERN,
    shell::SHELL,
    sql::SQL,
    proxy::REGISTERED,
    proxy::GRAPHQL,
    proxy::GIT_FETCH,
    proxy::READ_PATH,
    provenance::PROVENANCE,
    cel::CEL,
    loading::POLICY,
    loading::SCENARIO,
    git::PUSH,
    hook::HOOK,
    http_request::HTTP_REQUEST,
    mcp::MESSAGE,
    mcp::HEADERS,
    mcp::LINES,
    audit::AUDIT,
];
