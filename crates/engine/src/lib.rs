//! The gate's implementation. It checks an agent's call, waits for a person where the policy says so, and only then
//! makes the call, at most once. Start reading at [`Gate::propose`], which shows the whole path of a call.
//!
//! Each module imports only from the modules below it in this list:
//!
//! | Module | Job |
//! |---|---|
//! | `hooks` | Handling a coding agent's events, and running a confined agent's commands |
//! | `proxy` | Turning a sandboxed program's request into a call, and the outcome into its response |
//! | `gate` | [`Gate`], the entry point, which starts and stops everything else |
//! | `workers` | Background tasks: expiring actions, sending notices and erasing old payloads |
//! | `admin` | Budgets, workflows, overrides and erasing a user, and the commands that an operator runs beside the server |
//! | `review` | Votes and other decisions by people, and what a reviewer is shown |
//! | `actions` | Checking, dispatching, resuming, waiting for, reporting and rolling back a call |
//! | `queries` | Reading actions, tools and statistics, as far as the caller may see them |
//! | `upstream_sign_ins` | Signing the gate and hosts' users in to upstreams, and out again |
//! | `runs` | Opening and closing runs |
//! | `identity` | Identifying and admitting callers, and signing people in |
//! | `policy_sync` | Reloading the policy, and following another node's reload |
//! | `state` | The store, the active policy and the caches that all the jobs above share |
//! | `conversations` | The project, sandbox and unfinished work of each confined conversation |
//! | `executor` | The only code that uses a credential or reaches a tool |
//! | `telemetry` | Timing calls and upstreams, and their OpenTelemetry spans |
//! | `notify` | Webhooks, Slack and mail |
//! | `authenticators` | Verifying tokens, TOTP codes, JWTs and OpenID sign-ins |
//! | `admission` | The bounds on the number and the memory of requests in flight |
//! | `view` | An action as JSON for callers |
//! | `config` | The settings, the policy's files and its secrets |
//! | `error` | The errors of starting up and of the store |
//!
//! This crate is a part of the `trainstop` program. Its Rust interface is internal and may change. Other programs use
//! `trainstop-gate`.

mod actions;
mod admin;
pub mod admission;
mod authenticators;
mod config;
mod conversations;
mod error;
mod executor;
mod gate;
mod hooks;
mod identity;
mod notify;
mod policy_sync;
mod proxy;
mod queries;
mod review;
mod runs;
mod state;
mod telemetry;
mod upstream_sign_ins;
pub mod view;
mod workers;

pub use actions::{Resumer, Rollbacks, RunRollback, Undone, Wait, Waiter};
pub use admin::{Admin, ErasureReport, Erasures, Halts, UserHoldings, checkpoint_and_replay, doctor, tokens};
pub use authenticators::OidcPurpose;
pub use config::files::{compile_policy, load_policy, read_file};
pub use config::secrets::sandbox_variables;
pub use config::{Settings, store_location};
pub use conversations::ConfinementPlaces;
pub use error::SetupError;
pub use executor::oauth::CallbackQuery;
pub use executor::proxy::ProxyResponse;
pub use executor::{client_channel, pins};
pub use gate::{Gate, StartOptions};
pub use hooks::{ConversationEvents, EventOrigin, HookAnswer, ReportedOutcomes, ResultForModel, serve_wrapper};
pub use identity::{Callers, OidcReturn, PasskeyCeremony, Passkeys, Protocol, Sealer, SignIn};
pub use policy_sync::{PolicyStatus, ReloadOutcome};
pub use proxy::{ProxyAnswer, SandboxTraffic};
pub use queries::{Catalog, Filter, Queries, RestorePreview, SandboxPaths, StatsQueries, StepQueries};
pub use review::{AvailableDecisions, DecisionAccess, RememberedApprovals, Review, ReviewQueries, VoteRequest};
pub use runs::{NewRun, Runs};
pub use state::{DRIFT_ADVICE, ProxyLookup};
pub use upstream_sign_ins::{SignInLink, SignInReturn, SignOutReport, UserSignIns, login};
