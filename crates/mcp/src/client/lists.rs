//! Reads a list that a server returns in pages.

use std::collections::HashSet;

use serde_json::Value;
use tokio::time::Instant;
use trainstop_core::base::json::{MAX_PARSED_BYTES, estimate_parsed_bytes};

use super::{McpClient, McpFailure, RequestParams};
use crate::message::too_many_values;

const MAX_PAGES: usize = 1000;
const MAX_LIST_BYTES: usize = 16 << 20;

impl McpClient {
    /// Requests every page of the list `method`, and returns the items that the pages hold under `field`. A server that
    /// declares resources or prompts, but no tools, is not asked for tools.
    pub async fn list(&self, method: &str, field: &str, deadline: Instant) -> Result<Vec<Value>, McpFailure> {
        if method == "tools/list" && self.has_no_tools {
            return Ok(Vec::new());
        }
        let refusal = |why: String| Err(McpFailure::Doubtful(format!("the server's list of {field} {why}")));
        let (mut items, mut cursor, mut bytes, mut parsed) = (Vec::new(), None::<Value>, 0, 0);
        let (mut cursors_seen, mut items_seen) = (HashSet::new(), HashSet::new());
        for _ in 0..MAX_PAGES {
            let others = cursor.iter().map(|cursor| ("cursor".to_owned(), cursor.clone())).collect();
            let request = self.prepare(method, RequestParams { others, ..RequestParams::default() }, deadline);
            let mut page = match self.request(request).await {
                // Some servers write an empty cursor where they mean none.
                Err(McpFailure::Refused(..)) if cursor.is_some_and(|cursor| cursor == "") => return Ok(items),
                page => page?,
            };
            let Some(Value::Array(listed)) = page.get_mut(field).map(Value::take) else {
                return Err(McpFailure::Doubtful(format!("the server's answer holds no list of {field}")));
            };
            for item in listed {
                let text = item.to_string();
                bytes += text.len();
                parsed += estimate_parsed_bytes(text.as_bytes());
                items.extend(items_seen.insert(text).then_some(item));
            }
            cursor = page.get_mut("nextCursor").map(Value::take).filter(|cursor| !cursor.is_null());
            let next = cursor.as_ref().map(Value::to_string);
            bytes += next.as_ref().map_or(0, String::len);
            if parsed > MAX_PARSED_BYTES {
                return refusal(format!("is refused: {}", too_many_values()));
            }
            if bytes > MAX_LIST_BYTES {
                return refusal(format!("is larger than {MAX_LIST_BYTES} bytes"));
            }
            // A cursor that has been followed before would lead round in a circle.
            if next.is_none_or(|next| !cursors_seen.insert(next)) {
                return Ok(items);
            }
        }
        refusal(format!("has more than {MAX_PAGES} pages"))
    }
}
