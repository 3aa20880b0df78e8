//! The HTTP API turns each request into a call of the gate, and the result into JSON. The gate, and never a handler,
//! decides who may do what.
//!
//! To add a route, first write its handler in the module for its subject. The handler takes an `AuthenticatedRequest`,
//! passes its `caller` to a method of the gate, and builds the response with `door::response`. Derive `JsonSchema` for
//! the types of the request and response bodies. Then add a row to `table.rs`, from which both the router and the
//! OpenAPI document are built. Finally, describe the route in the manual and add a test under `tests/blackbox`.

mod actions;
mod admin;
mod agent;
mod controls;
pub mod discovery;
mod erasures;
mod halts;
pub mod hooks;
mod metrics;
mod openapi;
pub mod policy;
mod remembered;
mod route;
mod runs;
mod sign_ins;
mod statistics;
mod steps;
mod table;

use axum::Router;

use self::route::RouteGroup;
use crate::door::Door;
use crate::door::response;

/// Builds the API's router from the table of routes. `web::routes` answers the paths that have no route.
pub fn routes() -> Router<Door> {
    let routes = RouteGroup::ALL.into_iter().flat_map(table::routes_of);
    routes
        .fold(Router::new(), |router, route| router.route(route.path, route.handler))
        .method_not_allowed_fallback(async || response::method_not_allowed())
}
