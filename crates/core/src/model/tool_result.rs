//! Reads and builds the results of tools. Every result is kept in the form of an MCP tool result, even if the tool is
//! not an MCP tool.

use serde_json::{Value, json};

use crate::base::json::{Json, MAX_PARSED_BYTES, estimate_parsed_bytes, parse_lenient, without_lone_surrogates};

/// Builds an MCP result that holds `data` as a text block. If `data` is an object, the result also holds it as
/// structured content.
pub fn result_from_data(data: Value, is_error: bool) -> Value {
    let text = data.as_str().map_or_else(|| data.to_string(), str::to_owned);
    let blocks = Vec::from_iter((!data.is_null()).then(|| json!({ "type": "text", "text": text })));
    let structured = data.is_object().then_some(("structuredContent", data));
    [("content", blocks.into())]
        .into_iter()
        .chain(structured)
        .chain(is_error.then_some(("isError", true.into())))
        .collect()
}

/// Returns whether the result reports an error. Any `isError` other than `false` or `null` counts.
pub(crate) fn is_error(result: &Value) -> bool {
    result.get("isError").is_some_and(|flag| !flag.is_null() && *flag != false)
}

/// Returns a result's data. That is its structured content if it has any, or else its first text block parsed as JSON,
/// or else that block as a string.
///
/// JSON that is too large to parse is returned as a string. A result guard does not let such a string through, and no
/// label applies to it.
pub fn data_of(output: &Value) -> Value {
    match (structured_content(output), first_text(output)) {
        (Some(structured), _) => structured.clone(),
        (None, Some(text)) => parse_lenient(text).unwrap_or_else(|| text.into()),
        (None, None) => Value::Null,
    }
}

/// Returns a result's data as unparsed JSON, if it is too large for [`data_of`] to parse. The gate can still pass such
/// data on to a caller.
pub fn unparsed_data_of(output: &Value) -> Option<Json> {
    let text = first_text(output).filter(|_| structured_content(output).is_none())?.as_bytes();
    if estimate_parsed_bytes(text) <= MAX_PARSED_BYTES {
        return None;
    }
    serde_json::from_slice(&without_lone_surrogates(text)).ok()
}

/// Returns the text in a result that [`data_of`] does not cover: the other text blocks, and the text or URI of each
/// resource. The first text block is left out if it is the data, or a JSON copy of the structured content.
pub(crate) fn other_texts(output: &Value) -> impl Iterator<Item = &str> {
    let is_structured = output.get("structuredContent").is_some_and(|structured| !structured.is_null());
    let is_json = |text: &str| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
    let blocks = || output.get("content").and_then(Value::as_array).into_iter().flatten();
    let texts = blocks().filter_map(|block| block.get("text")?.as_str()).enumerate();
    let others = texts.filter(move |(index, text)| *index > 0 || is_structured && !is_json(text));
    others
        .map(|(_, text)| text)
        .chain(blocks().filter_map(|block| block.pointer("/resource/text").or(block.get("uri"))?.as_str()))
}

fn structured_content(output: &Value) -> Option<&Value> {
    output.get("structuredContent").filter(|structured| !structured.is_null())
}

pub(crate) fn first_text(output: &Value) -> Option<&str> {
    let mut blocks = output.get("content")?.as_array()?.iter();
    blocks.find(|block| block.get("type").is_some_and(|kind| kind == "text"))?.get("text")?.as_str()
}
