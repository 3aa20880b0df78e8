//! The HTTP API's routes.

mod actions;
mod admin;
mod agent;
mod hooks;
pub mod discovery;
mod measures;
pub mod request;
pub mod response;
mod runs;
mod standing;

use axum::Router;
use axum::routing::{get, post};
use trainstop_core::ProblemKind;

use self::response::Refusal;
use crate::server::Door;

pub fn routes() -> Router<Door> {
    Router::new()
        .route("/healthz", get(admin::health))
        .route("/readyz", get(admin::readiness))
        .route("/.well-known/jwks.json", get(admin::grant_keys))
        .route("/.well-known/oauth-protected-resource", get(discovery::of_gate))
        .route("/.well-known/oauth-protected-resource/mcp", get(discovery::of_mcp))
        .route("/v1/policy/reload", post(admin::reload))
        .route("/v1/runs", post(runs::open))
        .route("/v1/runs/{id}/input", post(runs::add_input))
        .route("/v1/runs/{id}/rollback", post(runs::roll_back))
        .route("/v1/sandbox", get(agent::places))
        .route("/v1/tools", get(agent::tools))
        .route("/v1/actions", post(agent::propose).get(actions::list))
        .route("/v1/actions/{id}", get(actions::show))
        .route("/v1/actions/{id}/resume", post(agent::resume))
        .route("/v1/actions/{id}/result", post(agent::report))
        .route("/v1/hooks/{host}", post(hooks::hear))
        .route("/v1/actions/{id}/cancel", post(actions::cancel))
        .route("/v1/actions/{id}/votes", post(actions::vote))
        .route("/v1/actions/{id}/resolve", post(actions::resolve))
        .route("/v1/actions/{id}/reopen", post(actions::reopen))
        .route("/v1/actions/{id}/rollback", post(actions::roll_back))
        .route("/v1/actions/{id}/label", post(measures::label))
        .route("/v1/stats", get(measures::stats))
        .route("/v1/suggestions", get(measures::suggestions))
        .route("/v1/samples", get(measures::samples))
        .route("/metrics", get(measures::metrics))
        .route("/v1/budgets", get(standing::budgets))
        .route("/v1/workflows/{name}", get(standing::workflow).post(standing::correct))
        .route("/v1/overrides", get(standing::overrides).post(standing::begin_override))
        .route("/v1/overrides/{id}/end", post(standing::end_override))
        .fallback(async || Refusal(ProblemKind::NotFound.because("There is no such route.")))
        .method_not_allowed_fallback(async || response::method_not_allowed())
}
