//! Posts batches of spans by the policy's outgoing proxy, and reports trouble with the collector in the log. All of this
//! runs on the export's own thread, including the loading of certificates.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use opentelemetry_otlp::{Protocol, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::trace::{SpanData, SpanExporter};
use trainstop_engine::ProxyLookup;
use trainstop_mcp::transfer;
use url::Url;

/// The least time between two warnings about the collector.
const WARNING_INTERVAL: Duration = Duration::from_secs(300);
/// The time for one batch above which the collector is reported as slow.
const SLOW_EXPORT: Duration = Duration::from_secs(2);

pub struct CollectorExporter {
    endpoint: Url,
    timeout: Duration,
    proxies: ProxyLookup,
    resource: Resource,
    client: Mutex<Option<CollectorClient>>,
    log: Mutex<CollectorLog>,
}

/// An OTLP client, with the proxy that it was built for.
struct CollectorClient {
    proxy: Option<Url>,
    otlp: Arc<opentelemetry_otlp::SpanExporter>,
}

#[derive(Default)]
struct CollectorLog {
    warned_at: Option<Instant>,
    /// Whether the last line about the collector was a warning.
    is_in_trouble: bool,
}

impl CollectorExporter {
    pub fn new(endpoint: Url, timeout: Duration, proxies: ProxyLookup) -> Self {
        let resource = Resource::builder_empty().build();
        Self { endpoint, timeout, proxies, resource, client: Mutex::default(), log: Mutex::default() }
    }

    /// Returns the client, and builds it anew if a reload has changed the proxy.
    fn client(&self) -> Result<Arc<opentelemetry_otlp::SpanExporter>> {
        let proxy = self.proxies.proxy_for(&self.endpoint).map_err(|why| anyhow!(why))?;
        let mut client = self.client.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(client) = client.as_ref().filter(|client| client.proxy == proxy) {
            return Ok(client.otlp.clone());
        }
        let mut http = transfer::client_builder(&self.endpoint);
        if let Some(proxy) = &proxy {
            http = http.proxy(reqwest::Proxy::all(proxy.clone()).map_err(reqwest::Error::without_url)?);
        }
        let http = reqwest::blocking::ClientBuilder::from(http).timeout(self.timeout).build()?;
        let mut otlp = opentelemetry_otlp::SpanExporter::builder()
            .with_http()
            .with_http_client(http)
            .with_protocol(Protocol::HttpBinary)
            .with_endpoint(self.endpoint.as_str())
            .with_timeout(self.timeout)
            .build()
            .map_err(|_| anyhow!("the OTEL_EXPORTER_OTLP variables cannot be used"))?;
        otlp.set_resource(&self.resource);
        Ok(client.insert(CollectorClient { proxy, otlp: Arc::new(otlp) }).otlp.clone())
    }

    fn report(&self, exported: &OTelSdkResult, time: Duration) {
        let mut log = self.log.lock().unwrap_or_else(PoisonError::into_inner);
        let trouble = match exported {
            Err(OTelSdkError::InternalFailure(cause)) => format!("spans are being dropped: {cause}"),
            Err(error) => format!("spans are being dropped: {error}"),
            Ok(()) if time > SLOW_EXPORT => "the collector is slow, so spans may be dropped".to_owned(),
            Ok(()) => {
                if std::mem::take(&mut log.is_in_trouble) {
                    tracing::info!("the collector takes spans again");
                }
                return;
            }
        };
        if log.warned_at.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
            *log = CollectorLog { warned_at: Some(Instant::now()), is_in_trouble: true };
            let collector = self.endpoint.origin().ascii_serialization();
            tracing::warn!("{trouble}; calls are not affected; check the collector at {collector}");
        }
    }
}

impl SpanExporter for CollectorExporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let began_at = Instant::now();
        let exported = match self.client() {
            Ok(client) => client.export(batch).await,
            Err(error) => Err(OTelSdkError::InternalFailure(format!("{error:#}"))),
        };
        self.report(&exported, began_at.elapsed());
        exported
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.resource = resource.clone();
    }
}

/// Shows no field, because the URLs may hold passwords.
impl fmt::Debug for CollectorExporter {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("CollectorExporter").finish_non_exhaustive()
    }
}
