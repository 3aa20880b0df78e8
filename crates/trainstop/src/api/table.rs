//! This table lists every route of the API. The router and the OpenAPI document are both built from it, so they cannot
//! disagree. The parent module explains how to add a route.

use serde_json::{Map, Value};
use trainstop_core::ActionId;
use trainstop_core::ProblemKind::{NotFound, PolicyChanged, Unavailable};
use trainstop_core::base::ids::NameSchema;
use trainstop_core::report::suggest::Suggestion;
use trainstop_core::report::workflows::WorkflowPosition;
use trainstop_core::state::budget::BudgetBalance;
use trainstop_core::state::selector::SubjectSelector;
use trainstop_engine::view::ActionView;
use trainstop_engine::{ErasureReport, NewRun, UserHoldings, VoteRequest};

use super::actions::{self, Confirmation, NoFields};
use super::route::{ApiRoute, RouteGroup, get, post};
use super::{
    admin, agent, controls, discovery, erasures, halts, hooks, metrics, openapi, policy, remembered, runs, sign_ins,
    statistics, steps,
};
use crate::door::response::Items;
use crate::proxy;

pub fn routes_of(group: RouteGroup) -> Vec<ApiRoute> {
    match group {
        RouteGroup::Hosts => host_routes(),
        RouteGroup::Agents => agent_routes(),
        RouteGroup::People => reviewer_routes(),
        RouteGroup::Admins => admin_routes(),
        RouteGroup::Anyone => public_routes(),
    }
}

fn host_routes() -> Vec<ApiRoute> {
    vec![
        post("/v1/runs", runs::open)
            .named("openRun", "Open a run, or get a token for one that is open")
            .request_body::<NewRun>()
            .responds_created::<runs::OpenedRun>(),
        post("/v1/runs/{id}/input", runs::add_input)
            .named("addInput", "Relay the user's words")
            .path_parameter::<NameSchema>()
            .request_body::<runs::AddInputRequest>()
            .responds_with::<runs::InputAdded>(),
        post("/v1/runs/{id}/close", runs::close)
            .named("closeRun", "End a run's token, and cancel what it has waiting. An admin may too")
            .path_parameter::<NameSchema>()
            .request_body::<NoFields>()
            .responds_with::<runs::ClosedRun>(),
        post("/v1/runs/{id}/sign-in", sign_ins::begin)
            .named("beginSignIn", "Get a link with which the run's user signs in to an upstream")
            .path_parameter::<NameSchema>()
            .request_body::<sign_ins::BeginSignInRequest>()
            .responds_created::<sign_ins::BegunSignIn>(),
        post("/v1/sign-ins/confirm", sign_ins::confirm)
            .named("confirmSignIn", "Finish a sign-in, for the user who brought its one-time code")
            .request_body::<sign_ins::ConfirmSignInRequest>()
            .responds_with::<sign_ins::ConfirmedSignIn>(),
        post("/v1/sign-ins/end", sign_ins::end)
            .named("endSignIn", "Sign a user out of an upstream")
            .request_body::<sign_ins::EndSignInRequest>()
            .responds_with::<sign_ins::EndedSignIn>(),
        post("/v1/hooks/{host}", hooks::handle_event)
            .named("hearHook", "Decide a coding agent's hook event. An agent's token works too")
            .path_parameter::<hooks::HookHostSchema>()
            .query_parameters::<agent::ResumeRequest>()
            .request_body::<hooks::HookEventRequest>()
            .responds_with::<hooks::HookResponse>(),
    ]
}

fn agent_routes() -> Vec<ApiRoute> {
    vec![
        get("/v1/tools", agent::tools)
            .named("listTools", "List the tools that the agent may use")
            .responds_with::<Items<agent::ToolView>>(),
        post("/v1/actions", agent::propose)
            .named("propose", "Propose a call, which the gate makes if the policy allows it")
            .request_body::<agent::ProposeRequest>()
            .responds_with::<ActionView>(),
        on_action(post("/v1/actions/{id}/resume", agent::resume))
            .named("resume", "Check an action again, and run it if it is approved")
            .request_body::<agent::ResumeRequest>(),
        on_action(post("/v1/actions/{id}/result", agent::report))
            .named("report", "Report the outcome of a call that the gate let its caller make")
            .request_body::<agent::OutcomeReport>(),
        on_action(post("/v1/actions/{id}/cancel", actions::cancel))
            .named("cancel", "Withdraw an action that has not run. Its host and reviewers may too")
            .request_body::<NoFields>(),
        get("/v1/sandbox", agent::sandbox_paths)
            .named("getSandbox", "Name the paths that a sandbox must guard")
            .responds_with::<agent::SandboxPathsView>(),
        post("/v1/sandbox/tunnels", proxy::tunnel)
            .named("openTunnel", "Decide and record a sandbox's connection to a host in `sandbox.hosts`")
            .request_body::<proxy::TunnelRequest>()
            .responds_with::<ActionView>(),
    ]
}

fn reviewer_routes() -> Vec<ApiRoute> {
    vec![
        get("/v1/actions", actions::list)
            .named("listActions", "List actions, newest first. Agents and hosts may list their own")
            .query_parameters::<actions::ActionListQuery>()
            .responds_with::<actions::ActionPage>(),
        on_action(get("/v1/actions/{id}", actions::show))
            .named("getAction", "Show an action. Its agent and host may too"),
        on_action(post("/v1/actions/{id}/votes", actions::vote))
            .named("vote", "Approve, reject or revise an action")
            .request_body::<VoteRequest>(),
        on_action(post("/v1/actions/{id}/resolve", actions::resolve))
            .named("resolve", "Say what became of an action whose outcome is unknown")
            .request_body::<actions::ResolveRequest>(),
        on_action(post("/v1/actions/{id}/reopen", actions::reopen))
            .named("reopen", "Lift the stop that a rejection put on its resource")
            .request_body::<Confirmation>(),
        on_action(post("/v1/actions/{id}/rollback", actions::roll_back))
            .named("rollBack", "Undo a reversible action, and answer with the rollback")
            .request_body::<Confirmation>(),
        on_action(post("/v1/actions/{id}/label", statistics::label))
            .named("label", "Say whether a denied or sampled action should have run")
            .request_body::<statistics::LabelRequest>(),
        post("/v1/runs/{id}/rollback", runs::roll_back)
            .named("rollBackRun", "Undo all that can be undone of a run")
            .request_body::<Confirmation>()
            .responds_with::<runs::RunRollbackView>(),
        get("/v1/steps", steps::list)
            .named("listSteps", "List the latest steps by which a confined agent changed a project")
            .query_parameters::<steps::StepListQuery>()
            .responds_with::<steps::StepList>(),
        get("/v1/steps/preview", steps::preview)
            .named("previewRestore", "Say which files undoing a confined agent's step or run would change")
            .query_parameters::<steps::PreviewQuery>()
            .responds_with::<steps::PreviewList>(),
        get("/v1/remembered", remembered::list)
            .named("listRemembered", "List the remembered approvals in force, newest first")
            .query_parameters::<remembered::RememberedListQuery>()
            .responds_with::<remembered::RememberedList>(),
        post("/v1/remembered/{id}/end", remembered::end)
            .named("endRemembered", "End a remembered approval")
            .request_body::<NoFields>()
            .responds_with::<remembered::EndedApproval>(),
        get("/v1/samples", statistics::samples)
            .named("listSamples", "List the oldest sampled actions that have no label")
            .responds_with::<Items<ActionView>>(),
        get("/v1/stats", statistics::stats)
            .named("getStats", "Count each check's false alarms, and how people answer")
            .responds_with::<statistics::StatisticsView>(),
        get("/v1/suggestions", statistics::suggestions)
            .named("listSuggestions", "Suggest changes to the policy")
            .responds_with::<Items<Suggestion>>(),
        get("/v1/budgets", controls::budgets)
            .named("listBudgets", "Show what is left of the budgets")
            .query_parameters::<SubjectSelector>()
            .responds_with::<Items<BudgetBalance>>(),
        get("/v1/workflows/{name}", controls::workflow)
            .named("getWorkflow", "Show a workflow's current state")
            .query_parameters::<SubjectSelector>()
            .responds_with::<WorkflowPosition>(),
        post("/v1/halts", halts::begin)
            .named("beginHalt", "Stop the calls of an agent, a run, a tenant or a tool, or all calls")
            .request_body::<halts::BeginHaltRequest>()
            .responds_created::<halts::HaltView>(),
        get("/v1/halts", halts::list)
            .named("listHalts", "List the halts in force")
            .responds_with::<Items<halts::HaltView>>(),
        get("/v1/policy", policy::status)
            .named("getPolicy", "Say which policy is in force, and whether this node's file is that policy")
            .responds_with::<policy::PolicyStatusView>(),
        get("/v1/overrides", controls::overrides)
            .named("listOverrides", "List the overrides in force")
            .responds_with::<Items<controls::OverrideView>>(),
        get("/metrics", metrics::metrics)
            .named("getMetrics", "Give Prometheus metrics to an auditor or an admin. A local gate needs no token")
            .token_optional(),
    ]
}

fn admin_routes() -> Vec<ApiRoute> {
    vec![
        post("/v1/workflows/{name}", controls::correct)
            .named("correctWorkflow", "Correct a workflow's state")
            .query_parameters::<SubjectSelector>()
            .request_body::<controls::CorrectWorkflowRequest>()
            .responds_with::<WorkflowPosition>(),
        post("/v1/overrides", controls::begin_override)
            .named("beginOverride", "Let one tool's calls past one check, for a while")
            .request_body::<controls::BeginOverrideRequest>()
            .responds_created::<controls::OverrideView>(),
        post("/v1/overrides/{id}/end", controls::end_override)
            .named("endOverride", "End an override early")
            .request_body::<NoFields>()
            .responds_with::<controls::OverrideEnded>(),
        get("/v1/erasures/preview", erasures::preview)
            .named("previewErasure", "Count what erasing a user would erase")
            .query_parameters::<erasures::ErasureQuery>()
            .responds_with::<UserHoldings>(),
        post("/v1/erasures", erasures::erase)
            .named("eraseUser", "Close a user's runs, and erase their payloads, words and name")
            .request_body::<erasures::EraseUserRequest>()
            .responds_created::<ErasureReport>(),
        post("/v1/halts/{id}/end", halts::end)
            .named("endHalt", "End a halt")
            .request_body::<NoFields>()
            .responds_with::<halts::HaltEnded>(),
        post("/v1/policy/reload", policy::reload)
            .named("reloadPolicy", "Read the policy file again")
            .request_body::<policy::ReloadRequest>()
            .responds_with::<policy::ReloadResponse>()
            .may_fail_with(PolicyChanged),
    ]
}

fn public_routes() -> Vec<ApiRoute> {
    vec![
        get("/healthz", admin::health)
            .named("getHealth", "Say that the process is up")
            .responds_with::<admin::Health>(),
        get("/readyz", admin::readiness)
            .named("getReadiness", "Say whether calls are being taken")
            .responds_with::<admin::Health>()
            .may_fail_with(Unavailable),
        get("/openapi.json", openapi::serve)
            .named("getOpenApi", "Give this document")
            .responds_with::<Map<String, Value>>(),
        get("/.well-known/jwks.json", admin::grant_keys)
            .named("getGrantKeys", "Give the keys that grants are signed with, as a JWK set")
            .responds_with::<Map<String, Value>>(),
        get("/.well-known/oauth-protected-resource", discovery::gate_metadata)
            .named("getResourceMetadata", "Name the issuer of agents' JWTs, if there is one")
            .responds_with::<discovery::ProtectedResource>()
            .may_fail_with(NotFound),
        get("/.well-known/oauth-protected-resource/mcp", discovery::mcp_metadata)
            .named("getMcpResourceMetadata", "Name the issuer of agents' JWTs for /mcp, if there is one")
            .responds_with::<discovery::ProtectedResource>()
            .may_fail_with(NotFound),
    ]
}

/// Describes a route whose path contains an action's id and whose response is an action.
fn on_action(route: ApiRoute) -> ApiRoute {
    route.path_parameter::<ActionId>().responds_with::<ActionView>()
}
