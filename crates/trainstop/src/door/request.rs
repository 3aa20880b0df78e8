//! This module reads an HTTP request. It authenticates the caller first, then reads the body within the limits on size
//! and time, and parses the body once.

use std::time::Duration;

use axum::body::{BodyDataStream, HttpBody};
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use futures_util::StreamExt;
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tokio::time::timeout;
use trainstop_core::base::json;
use trainstop_core::{Caller, Problem, ProblemKind, Timestamp};
use trainstop_engine::Protocol;
use trainstop_engine::admission::{Admission, MemoryCost};

use super::Door;
use super::response::ApiError;

const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// How long the rest of a refused request's body is read and thrown away.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);
/// The estimated memory that a form field uses in addition to its name and value.
const FORM_FIELD_BYTES: usize = 128;

/// A request whose caller has been authenticated and whose body has been read, but not yet parsed.
pub struct AuthenticatedRequest {
    pub caller: Caller,
    pub token: SecretString,
    pub headers: HeaderMap,
    body: Vec<u8>,
    max_depth: usize,
}

/// The path parameter of a route, such as `{id}`, after percent-decoding.
pub struct PathParameter(pub String);

impl FromRequest<Door> for AuthenticatedRequest {
    type Rejection = ApiError;

    async fn from_request(request: Request, door: &Door) -> Result<Self, ApiError> {
        Self::authenticate(request, door, Protocol::Api).await
    }
}

impl AuthenticatedRequest {
    /// Asks the gate to admit the request, and then reads its body.
    pub async fn authenticate(request: Request, door: &Door, protocol: Protocol) -> Result<Self, ApiError> {
        let (Parts { headers, .. }, body) = request.into_parts();
        let (limits, mut chunks) = (door.gate.policy().limits().clone(), body.into_data_stream());
        let received = async {
            let token = SecretString::from(bearer(&headers)?);
            let caller = door.gate.callers().admit(token.expose_secret(), protocol).await?;

            let admission = door.gate.admission();
            let body = read_with_timeout(&mut chunks, limits.request_bytes, &admission).await?;
            let header_bytes: usize = headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
            admission.reserve_for_body(MemoryCost::of_bytes(header_bytes) + MemoryCost::of_json(&body)).await?;
            Ok((caller, token, body))
        };
        match received.await {
            Ok((caller, token, body)) => Ok(Self { caller, token, headers, body, max_depth: limits.json_depth }),
            Err(problem) => {
                // Keep reading the body for a while. A client whose connection is closed while it is still sending
                // would never see the error response.
                tokio::spawn(timeout(DISCARD_TIMEOUT, chunks.all(async |chunk| chunk.is_ok())));
                Err(ApiError(problem))
            }
        }
    }
}

impl FromRequestParts<Door> for PathParameter {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, door: &Door) -> Result<Self, ApiError> {
        let Path(id) = Path::from_request_parts(parts, door).await.map_err(|_| invalid("The path is not UTF-8."))?;
        Ok(Self(id))
    }
}

impl AuthenticatedRequest {
    /// Parses the body as JSON and frees the body's bytes, so that a request that goes on to wait does not hold them in
    /// memory. The body can therefore be parsed only once.
    pub fn json(&mut self) -> Result<Value, Problem> {
        json::parse(&std::mem::take(&mut self.body), self.max_depth)
            .map_err(|error| invalid(format!("The body cannot be read as JSON: {error}.")))
    }

    /// Replaces each unpaired UTF-16 surrogate escape in the body with U+FFFD, and returns whether there were any. Use
    /// this for reports of what has already happened. A call whose arguments were changed here must not be allowed,
    /// because the gate would check different text from the text that runs.
    pub fn replace_lone_surrogates(&mut self) -> bool {
        let std::borrow::Cow::Owned(mended) = json::without_lone_surrogates(&self.body) else { return false };
        self.body = mended;
        true
    }

    /// Deserializes the body into `T`. An empty body counts as an empty object.
    pub fn fields<T: DeserializeOwned>(&mut self) -> Result<T, Problem> {
        deserialize_fields(self.object()?)
    }

    /// Deserializes the body into `T`, and returns its `arguments` field separately. The arguments are moved out
    /// exactly as they were parsed, because a second pass through a deserializer could change how a number is written.
    pub fn fields_and_arguments<T: DeserializeOwned>(&mut self) -> Result<(T, Option<Map<String, Value>>), Problem> {
        let mut fields = self.object()?;
        let arguments = take_arguments(&mut fields)?;
        Ok((deserialize_fields(fields)?, arguments))
    }

    /// Deserializes the body into `T`, and returns the fields in `names` separately, exactly as they were parsed. A
    /// missing field is returned as null.
    pub fn fields_and_raw_values<T: DeserializeOwned, const N: usize>(
        &mut self,
        names: [&str; N],
    ) -> Result<(T, [Value; N]), Problem> {
        let mut fields = self.object()?;
        let values = names.map(|name| fields.remove(name).unwrap_or_default());
        Ok((deserialize_fields(fields)?, values))
    }

    pub fn object(&mut self) -> Result<Map<String, Value>, Problem> {
        if self.body.is_empty() {
            return Ok(Map::new());
        }
        match self.json()? {
            Value::Object(fields) => Ok(fields),
            _ => Err(invalid("The body must be a JSON object.")),
        }
    }
}

pub fn traceparent(headers: &HeaderMap) -> Option<&str> {
    headers.get("traceparent")?.to_str().ok()
}

pub fn take_arguments(fields: &mut Map<String, Value>) -> Result<Option<Map<String, Value>>, Problem> {
    match fields.remove("arguments") {
        None | Some(Value::Null) => Ok(None),
        Some(Value::Object(arguments)) => Ok(Some(arguments)),
        Some(_) => Err(invalid("`arguments` must be an object.")),
    }
}

fn deserialize_fields<T: DeserializeOwned>(fields: Map<String, Value>) -> Result<T, Problem> {
    let unexpected = |error| invalid(format!("The body is not as expected: {:.500}.", format!("{error}")));
    serde_path_to_error::deserialize(Value::Object(fields)).map_err(unexpected)
}

/// Parses the value of the filter `name`, which is a day or a time.
pub fn time_filter(name: &str, text: Option<&str>) -> Result<Option<Timestamp>, Problem> {
    let detail = || {
        format!(
            "`{name}` must be a day or an RFC 3339 time, such as 2030-01-31 or 2030-01-31T09:00:00Z. \
             In a URL, write a + as %2B."
        )
    };
    text.map(|text| Timestamp::parse_day_or_time(text).ok_or_else(|| invalid(detail()))).transpose()
}

pub fn invalid(detail: impl Into<String>) -> Problem {
    ProblemKind::InvalidRequest.because(detail)
}

pub fn bearer(headers: &HeaderMap) -> Result<&str, Problem> {
    let credentials = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let token = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
    token.ok_or_else(|| ProblemKind::Unauthenticated.because("Send a token, as `Authorization: Bearer TOKEN`."))
}

/// Reads the body of a web form, and reserves memory for it. The reservation assumes that every value in the form will
/// be parsed as JSON.
pub async fn read_form_body(chunks: &mut BodyDataStream, max_bytes: usize) -> Result<Vec<u8>, Problem> {
    let admission =
        Admission::current().ok_or_else(|| ProblemKind::Unavailable.because("The request was not admitted."))?;
    let body = read_with_timeout(chunks, max_bytes, &admission).await?;
    let mut cost = MemoryCost::of_bytes(body.len());
    for (name, value) in url::form_urlencoded::parse(&body) {
        cost = cost + MemoryCost::of_bytes(FORM_FIELD_BYTES + name.len()) + MemoryCost::of_json(value.as_bytes());
    }
    admission.reserve_for_body(cost).await?;
    Ok(body)
}

async fn read_with_timeout(
    chunks: &mut BodyDataStream,
    max_bytes: usize,
    admission: &Admission,
) -> Result<Vec<u8>, Problem> {
    let reading = timeout(BODY_TIMEOUT, read(chunks, max_bytes, admission));
    reading.await.map_err(|_| invalid("The body did not arrive in time."))?
}

async fn read(chunks: &mut BodyDataStream, max_bytes: usize, admission: &Admission) -> Result<Vec<u8>, Problem> {
    let too_large =
        || ProblemKind::TooLarge.because(format!("The body is larger than {max_bytes} bytes (limits.request_bytes)."));
    let declared = usize::try_from(HttpBody::size_hint(chunks).lower()).unwrap_or(usize::MAX);
    if declared > max_bytes {
        return Err(too_large());
    }
    admission.reserve(declared).await?;
    let mut body = Vec::with_capacity(declared);
    while let Some(chunk) = chunks.next().await {
        body.extend_from_slice(&chunk.map_err(|_| invalid("The body was cut short."))?);
        if body.len() > max_bytes {
            return Err(too_large());
        }
        admission.reserve(body.capacity()).await?;
    }
    Ok(body)
}
