//! Serves HTTP over TLS on loopback, with a self-signed certificate.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;

pub struct TlsServer {
    pub url: String,
    /// The time after which the server closes a connection that brings no request.
    pub idle_timeout: Option<Duration>,
    listener: TcpListener,
    acceptor: TlsAcceptor,
}

impl TlsServer {
    /// Opens a port, and writes the certificate to `certificate_file`.
    pub async fn bind(certificate_file: &Path) -> Result<Self> {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        std::fs::write(certificate_file, identity.cert.pem())?;
        let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
        let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![identity.cert.der().clone()], key.into())?;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("https://{}", listener.local_addr()?);
        Ok(Self { url, idle_timeout: None, listener, acceptor: TlsAcceptor::from(Arc::new(config)) })
    }

    /// Serves for ever, and calls `on_connection` for each new connection.
    pub async fn serve(self, routes: Router, on_connection: impl Fn()) -> Result<()> {
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(self.idle_timeout);
        loop {
            let (stream, _) = self.listener.accept().await?;
            on_connection();
            stream.set_nodelay(true)?;
            let (handshake, service) = (self.acceptor.accept(stream), TowerToHyperService::new(routes.clone()));
            let http = http.clone();
            tokio::spawn(
                async move { anyhow::Ok(http.serve_connection(TokioIo::new(handshake.await?), service).await?) },
            );
        }
    }
}
