//! Sends the gate's spans to an OpenTelemetry collector, if the standard `OTEL_*` variables name one.
//!
//! A call only puts its spans in a bounded queue. One background thread does everything else, and spans that it cannot
//! deliver are dropped.

mod exporter;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use opentelemetry::{KeyValue, global};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;
use trainstop_engine::Gate;
use url::Url;

use self::exporter::CollectorExporter;

/// How long a stopping gate waits for the collector to take the last spans.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);
const DEFAULT_EXPORT_TIMEOUT: Duration = Duration::from_secs(10);

/// The running export. Dropping it sends the spans that are still queued.
pub struct SpanExport {
    provider: SdkTracerProvider,
    /// The export asks the gate for its outgoing proxy, so the gate must outlive the last batch.
    _gate: Gate,
}

impl SpanExport {
    /// Starts the export, unless no collector is named. A setting that cannot be used is logged and does not stop the
    /// gate, because platforms often set these variables for every program that they run.
    pub fn start(gate: &Gate) -> Option<Self> {
        let endpoint = endpoint().inspect_err(|error| tracing::warn!("no spans are exported: {error:#}")).ok()??;
        tracing::info!("spans are exported to {}", endpoint.origin().ascii_serialization());
        let timeout = otlp_variable("TIMEOUT").and_then(|millis| millis.parse().ok()).filter(|millis| *millis > 0);
        let timeout = timeout.map_or(DEFAULT_EXPORT_TIMEOUT, Duration::from_millis);
        let exporter = CollectorExporter::new(endpoint, timeout, gate.proxy_lookup());
        let provider = SdkTracerProvider::builder().with_resource(resource()).with_batch_exporter(exporter).build();
        global::set_tracer_provider(provider.clone());
        Some(Self { provider, _gate: gate.clone() })
    }
}

impl Drop for SpanExport {
    fn drop(&mut self) {
        if self.provider.shutdown_with_timeout(SHUTDOWN_TIMEOUT).is_err() {
            tracing::warn!("the collector did not take the last spans before the gate stopped");
        }
    }
}

/// Returns the URL to which spans are posted, or `None` if the export is off. An error never quotes the URL, which may
/// hold a key.
fn endpoint() -> Result<Option<Url>> {
    let is_disabled = variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let names_otlp = |names: String| names.split(',').any(|name| name.trim().eq_ignore_ascii_case("otlp"));
    if is_disabled || !variable("OTEL_TRACES_EXPORTER").is_none_or(names_otlp) {
        return Ok(None);
    }
    let (own, shared) = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT");
    let Some((name, text)) = [own, shared].into_iter().find_map(|name| Some((name, variable(name)?))) else {
        return Ok(None);
    };
    let url = Url::parse(&text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let mut url = url.with_context(|| format!("{name} is not an http or https URL"))?;
    if name == shared {
        url.set_path(&format!("{}/v1/traces", url.path().trim_end_matches('/')));
    }
    if let Some(protocol) = otlp_variable("PROTOCOL") {
        ensure!(
            protocol.eq_ignore_ascii_case("http/protobuf"),
            "the OTLP protocol is set to {protocol:?}, and the gate speaks only http/protobuf, usually on port 4318"
        );
    }
    Ok(Some(url))
}

/// Describes this process. The variables may give it another name and further attributes.
fn resource() -> Resource {
    let from_variables = Resource::builder().build();
    let name = from_variables.get(&"service.name".into()).filter(|name| !name.as_str().starts_with("unknown_service"));
    let name = variable("OTEL_SERVICE_NAME").or(name.map(|name| name.to_string()));
    Resource::builder_empty()
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .with_attributes(from_variables.iter().map(|(key, value)| KeyValue::new(key.clone(), value.clone())))
        .with_service_name(name.unwrap_or_else(|| "trainstop".to_owned()))
        .build()
}

/// Returns an exporter's setting for traces, or else the one for all signals.
fn otlp_variable(setting: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{setting}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{setting}")))
}

/// Returns a variable's value. OpenTelemetry treats an empty variable as one that is not set.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
