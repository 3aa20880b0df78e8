//! The benchmark's own servers: an upstream that responds immediately, and the relays that the gate is compared with.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Result, bail};
use axum::Router;
use axum::body::Bytes;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::serve::ListenerExt;
use serde_json::{Value, json};
use trainstop_mcp::{transfer, wire};

use crate::results::large_result;

pub const PROTOCOL: &str = "2025-11-25";
/// The name of the upstream's only tool.
pub const TOOL: &str = "tool";

pub async fn serve(args: &[&str]) -> Result<()> {
    let routes = match args {
        ["upstream"] => upstream_routes(),
        ["upstream-on-stdio"] => return upstream_on_stdio(),
        ["relay", upstream, database @ ..] => relay(upstream, database.first().copied())?,
        _ => bail!("there is no such server: {args:?}"),
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    eprintln!("listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener.tap_io(|stream| drop(stream.set_nodelay(true))), routes).await?)
}

pub fn upstream_routes() -> Router {
    Router::new().route("/mcp", post(upstream))
}

async fn upstream(body: Bytes) -> Response {
    match answer(&body) {
        Some(answer) => ([(CONTENT_TYPE, "application/json")], answer).into_response(),
        None => StatusCode::ACCEPTED.into_response(),
    }
}

fn upstream_on_stdio() -> Result<()> {
    for line in std::io::stdin().lines() {
        if let Some(answer) = answer(line?.as_bytes()) {
            std::io::stdout().write_all((answer + "\n").as_bytes())?;
        }
    }
    Ok(())
}

/// Returns the upstream's response to an MCP message. A call's result repeats the ticket id as `done`, so the client
/// can verify that this particular call ran.
fn answer(message: &[u8]) -> Option<String> {
    let request: Value = serde_json::from_slice(message).ok()?;
    let id = request.get("id")?;
    let ticket = request.pointer("/params/arguments/ticket_id");
    let result = match wire::method(&request)? {
        "initialize" => json!({
            "protocolVersion": PROTOCOL, "capabilities": { "tools": {} }, "serverInfo": { "name": "desk", "version": "1" },
        }),
        "tools/list" => {
            let text = json!({ "type": "string" });
            let properties = json!({ "ticket_id": text, "to": text, "message": text });
            let schema =
                json!({ "type": "object", "required": ["ticket_id", "to", "message"], "properties": properties });
            json!({ "tools": [{ "name": TOOL, "inputSchema": schema }] })
        }
        "ping" => json!({}),
        "tools/call" if let Some(large) = ticket.and_then(Value::as_str).and_then(large_result) => large,
        "tools/call" => {
            let data = json!({ "done": ticket, "owner": "ana@example.com" });
            json!({ "content": [wire::text_block(&data.to_string())], "structuredContent": data })
        }
        _ => return Some(wire::error(id, wire::METHOD_NOT_FOUND, "There is no such method.").to_string()),
    };
    Some(wire::result(id, result).to_string())
}

/// Builds a relay that forwards bytes and checks nothing. Given a database, it commits one row before each call and one
/// after.
fn relay(upstream: &str, database: Option<&str>) -> Result<Router> {
    let url: reqwest::Url = format!("{upstream}/mcp").parse()?;
    let (client, database) = (
        transfer::client_builder(&url).build()?,
        Arc::new(database.map(rusqlite::Connection::open).transpose()?.map(std::sync::Mutex::new)),
    );
    let commit =
        move |sql: &str, params: &[&[u8]]| match database.as_ref().as_ref().and_then(|database| database.lock().ok()) {
            Some(database) => database.prepare_cached(sql)?.query(rusqlite::params_from_iter(params))?.next().map(drop),
            None => Ok(()),
        };
    for sql in ["PRAGMA journal_mode = WAL", "PRAGMA synchronous = FULL", "CREATE TABLE log (body BLOB)"] {
        commit(sql, &[])?;
    }
    let forward = async move |body: Bytes| {
        commit("INSERT INTO log VALUES (?)", &[&body])?;
        let answer = transfer::with_message(client.post(url.clone()), body).send().await?.bytes().await?;
        commit("INSERT INTO log VALUES (?)", &[&answer])?;
        anyhow::Ok(([(CONTENT_TYPE, "application/json")], answer))
    };
    Ok(Router::new().route("/mcp", post(async move |body| forward(body).await.map_err(|_| StatusCode::BAD_GATEWAY))))
}
