//! This module notifies a client when its list of tools, prompts or resources changes. A legacy client listens on a GET
//! stream, and a modern client uses `subscriptions/listen`.

use axum::response::Response;
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use trainstop_core::policy::McpContentKind;
use trainstop_mcp::server::McpRequest;
use trainstop_mcp::wire;

use super::answer::RpcResponse;
use super::peer::McpPeer;
use super::stream;

const LISTS: [(&str, Option<McpContentKind>); 3] =
    [("tools", None), ("prompts", Some(McpContentKind::Prompts)), ("resources", Some(McpContentKind::Resources))];

/// Streams change notifications until the client disconnects, its token stops being valid, or the gate stops. `listen`
/// is a modern client's subscription request, and is `None` for a legacy client.
pub(super) async fn stream_list_changes(
    McpPeer { door, run, token, .. }: McpPeer,
    listen: Option<McpRequest>,
) -> Response {
    stream::respond(|out| {
        Box::pin(async move {
            let (gate, filter) = (door.gate, |name: &str| format!("{name}ListChanged"));
            let is_wanted = |(name, kind): &(&str, Option<McpContentKind>)| {
                let is_asked_for = |listen: &McpRequest| {
                    listen.params.get("notifications").and_then(|it| it.get(filter(name))) == Some(&true.into())
                };
                listen.as_ref().is_none_or(is_asked_for)
                    && kind.is_none_or(|kind| !gate.catalog().content_tools(&run, kind).is_empty())
            };
            let mut lists = Vec::from_iter(
                LISTS
                    .into_iter()
                    .filter(is_wanted)
                    .map(|(name, kind)| (name, kind, gate.catalog().list_version(&run, kind))),
            );
            let tagged = |mut params: Value| {
                if let Some(listen) = &listen {
                    wire::insert_meta(&mut params, wire::META_SUBSCRIPTION, listen.id.clone());
                }
                params
            };
            if listen.is_some() {
                let agreed = Value::from_iter(lists.iter().map(|(name, ..)| (filter(name), true)));
                out.send(wire::notification(
                    "notifications/subscriptions/acknowledged",
                    tagged(json!({ "notifications": agreed })),
                ))
                .await;
            } else {
                out.open().await;
            }
            while gate.catalog().wait_for_possible_change().await && gate.identify(token.expose_secret()).await.is_ok()
            {
                for (name, kind, version) in &mut lists {
                    if std::mem::replace(version, gate.catalog().list_version(&run, *kind)) != *version {
                        out.send(wire::notification(&format!("notifications/{name}/list_changed"), tagged(json!({}))))
                            .await;
                    }
                }
            }
            listen.as_ref().map(|listen| RpcResponse::new(listen, Ok(tagged(json!({})))))
        })
    })
    .await
}
