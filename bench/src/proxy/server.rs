//! The TLS server behind the proxy. It serves a small answer, downloads of any size, and an npm registry.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::Path;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use super::{CREDENTIAL, packages};
use crate::tls::TlsServer;

pub const MB: usize = 1_000_000;
pub const SMALL_BODY: &str = r#"{"login":"robot","id":7411,"url":"https://api.example.com/users/robot"}"#;

/// Serves until it is killed. The self-signed certificate is written to `certificate_file`.
pub async fn serve(certificate_file: &str, package_count: usize) -> Result<()> {
    let server = TlsServer::bind(certificate_file.as_ref()).await?;
    let routes = routes(packages::registry(&format!("{}/npm", server.url), package_count)?);
    eprintln!("listening on {}", server.url);
    server.serve(routes, || {}).await
}

fn routes(registry: HashMap<String, packages::RegistryFile>) -> Router {
    let (archive, text, registry) = (archive_block(), text_block(), Arc::new(registry));
    let from_registry = async move |uri: Uri| match registry.get(uri.path().trim_start_matches("/npm")) {
        Some(file) => ([(CONTENT_TYPE, file.media_type)], file.content.clone()).into_response(),
        None => StatusCode::NOT_FOUND.into_response(),
    };
    Router::new()
        .route("/files/small", get(async || ([(CONTENT_TYPE, "application/json")], SMALL_BODY)))
        .route("/files/archive/{mb}", get(async move |Path(mb)| repeated("application/gzip", archive, mb)))
        .route("/files/text/{mb}", get(async move |Path(mb)| repeated("application/json", text, mb)))
        .fallback(from_registry)
}

/// Returns a response that repeats a block of one megabyte.
fn repeated(media_type: &str, block: Bytes, mb: usize) -> Response {
    let blocks = futures_util::stream::iter(std::iter::repeat_n(block, mb).map(Ok::<_, Infallible>));
    let headers = [(CONTENT_TYPE, media_type.to_owned()), (CONTENT_LENGTH, (mb * MB).to_string())];
    (headers, Body::from_stream(blocks)).into_response()
}

fn archive_block() -> Bytes {
    (0..MB as u64).map(|number| (scrambled(number) >> 56) as u8).collect()
}

/// Returns lines of JSON that are full of escapes, which are the hardest text to scrub. One line has the credential.
fn text_block() -> Bytes {
    let mut text = format!("{{\"token\":\"{CREDENTIAL}\"}}\n");
    while text.len() < MB {
        let id = scrambled(text.len() as u64);
        text += &format!(
            r#"{{"id":"{id:x}","url":"https:\/\/example.com\/a%2Fb?q=%22{id}%22","body":"{{\"caf\\u00e9\":\"100%\\n\"}}"}}"#
        );
        text.push('\n');
    }
    text.truncate(MB);
    text.into()
}

fn scrambled(number: u64) -> u64 {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
