//! Prepares what agents, reviewers and operators are shown: messages, balances, statistics, suggestions and replays.
//!
//! Nothing here changes a record or takes part in a verdict.

pub mod agent_message;
pub mod budgets;
pub mod change;
pub mod money_view;
pub mod reasons;
pub mod remember_words;
pub mod remembered;
pub mod replay;
pub mod review_context;
pub mod samples;
pub mod stats;
pub mod suggest;
pub mod traffic_view;
pub mod workflows;
