//! This module serves `/metrics` in the Prometheus text format.

use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::{CONTENT_TYPE, HOST};
use axum::response::IntoResponse;
use trainstop_core::access::metrics::MetricsRequest;

use crate::door::Door;
use crate::door::request::AuthenticatedRequest;
use crate::door::response::{ApiError, ApiResult};

/// The headers that show that a request came through a proxy, and so may not be from this machine.
const FORWARDING_HEADERS: [&str; 5] = ["forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-real-ip"];

/// Returns the gate's metrics. Every label value is a name from the policy or one of a few fixed words, so callers
/// cannot increase the number of series.
pub async fn metrics(
    State(door): State<Door>,
    headers: HeaderMap,
    request: Result<AuthenticatedRequest, ApiError>,
) -> ApiResult {
    let arrival = MetricsRequest {
        listens_on: door.address.ip(),
        host: headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default(),
        is_forwarded: FORWARDING_HEADERS.iter().any(|name| headers.contains_key(*name)),
    };
    let caller = request.map(|request| request.caller).map_err(|ApiError(problem)| problem);
    let text = door.gate.statistics().metrics(caller, arrival).await?;
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response())
}
