//! The servers around the gate: an upstream that answers at once, and the relays that it is measured against.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::body::Bytes;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::serve::ListenerExt;
use serde_json::{Value, json};
use trainstop_mcp::{transfer, wire};

/// A server in a process of its own, which ends when this is dropped.
pub struct Process {
    child: Child,
    pub url: String,
}

impl Process {
    pub fn peer(args: &[&str]) -> Result<Self> {
        Self::start(Command::new(std::env::current_exe()?).arg("peer").args(args))
    }

    /// The real binary, which is built beside this one.
    pub fn gate(folder: &std::path::Path, policy: &str, tokens: &[(&str, &str)]) -> Result<Self> {
        std::fs::write(folder.join("trainstop.yaml"), policy)?;
        let mut serve = Command::new(std::env::current_exe()?.with_file_name("trainstop"));
        serve.args(["serve", "--listen", "127.0.0.1:0", "--state", "state"]).env_clear().envs(tokens.iter().copied());
        Self::start(serve.current_dir(folder))
    }

    /// Waits for the line in which the server says where it listens.
    fn start(command: &mut Command) -> Result<Self> {
        let mut process = Self { child: command.stderr(Stdio::piped()).spawn()?, url: String::new() };
        let mut said = String::new();
        for line in BufReader::new(process.child.stderr.as_mut().context("no pipe")?).lines() {
            said += &line?;
            if let Some((_, address)) = said.split_once("listening on ") {
                process.url = address.split(',').next().unwrap_or_default().to_owned();
                return Ok(process);
            }
        }
        anyhow::bail!("a server did not start: {said}")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop(self.child.kill().and_then(|()| self.child.wait()));
    }
}

pub async fn serve(role: &str, args: &[&str]) -> Result<()> {
    let routes = match (role, args) {
        ("relay", [upstream, database @ ..]) => relay(upstream, database.first().copied())?,
        _ => Router::new().route("/mcp", post(upstream)),
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    eprintln!("listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener.tap_io(|stream| drop(stream.set_nodelay(true))), routes).await?)
}

async fn upstream(body: Bytes) -> Response {
    let request: Value = serde_json::from_slice(&body).unwrap_or_default();
    let Some(id) = request.get("id") else { return StatusCode::ACCEPTED.into_response() };
    let text = json!({ "type": "string" });
    let schema =
        json!({ "type": "object", "required": ["ticket_id"], "properties": { "ticket_id": text, "message": text } });
    let result = match wire::method(&request) {
        Some("initialize") => json!({ "protocolVersion": "2025-11-25", "capabilities": { "tools": {} } }),
        Some("tools/list") => json!({ "tools": [{ "name": "tool", "inputSchema": schema }] }),
        _ => json!({ "content": [wire::text_block(r#"{"ok":true}"#)], "structuredContent": { "ok": true } }),
    };
    ([(CONTENT_TYPE, "application/json")], wire::result(id, result).to_string()).into_response()
}

/// Passes bytes on and checks nothing. With a database, it commits one row before the call and one after.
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
