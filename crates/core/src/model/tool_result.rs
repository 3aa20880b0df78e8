//! Reads and builds the results of tools. Every result is kept in the form of an MCP tool result, even if the tool is
//! not an MCP tool.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::base::json::{Json, fields_of, parse_lenient, without_lone_surrogates};

/// The size above which JSON in a result's text is passed on as it is written. Parsing it would only unify its escapes,
/// and could take thirty times its size in memory.
const MAX_REWRITTEN_BYTES: usize = 64 << 10;

/// The reason why a result that should be JSON was not passed on.
pub const NOT_JSON: &str = "it is not JSON that can be read";

/// A result as a backend hands it over. It stays unparsed unless something must look inside it.
#[derive(Debug)]
pub enum ToolResult {
    Parsed(Value),
    Unparsed(Json),
}

/// The two parts of a stored result that hold what the tool said, as unparsed JSON.
#[derive(Default)]
pub struct StoredResult<'a> {
    pub content: Option<&'a RawValue>,
    pub structured: Option<&'a RawValue>,
}

/// The same parts, with the content blocks parsed.
pub(crate) struct ResultParts<'a> {
    pub structured: Option<&'a RawValue>,
    blocks: Vec<Value>,
}

impl ToolResult {
    /// Builds the result that [`result_from_data`] would, for data that is JSON text.
    pub fn from_data(data: &Json) -> Option<Self> {
        #[derive(Serialize)]
        struct TextBlock<'a> {
            r#type: &'a str,
            text: &'a str,
        }
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct ResultWithData<'a> {
            content: [TextBlock<'a>; 1],
            #[serde(skip_serializing_if = "Option::is_none")]
            structured_content: Option<&'a Json>,
        }
        let content = [TextBlock { r#type: "text", text: data.as_str() }];
        let structured_content = data.as_str().starts_with('{').then_some(data);
        Json::try_of(&ResultWithData { content, structured_content }).ok().map(Self::Unparsed)
    }

    /// Returns the parsed result, or `None` if it holds something that a [`Value`] cannot.
    pub fn into_value(self) -> Option<Value> {
        match self {
            Self::Parsed(result) => Some(result),
            Self::Unparsed(result) => result.parse().ok(),
        }
    }

    /// Returns whether the result reports an error. Any `isError` other than `false` or `null` counts.
    pub fn is_error(&self) -> bool {
        match self {
            Self::Parsed(result) => is_error(result),
            Self::Unparsed(result) => fields_of(result.as_str())
                .and_then(|fields| fields.get("isError").copied())
                .is_some_and(|flag| !["false", "null"].contains(&flag.get())),
        }
    }
}

impl From<Value> for ToolResult {
    fn from(result: Value) -> Self {
        Self::Parsed(result)
    }
}

impl<'a> StoredResult<'a> {
    pub fn of(output: &'a Json) -> Self {
        let fields = fields_of(output.as_str()).unwrap_or_default();
        let part = |name| fields.get(name).copied().filter(|part: &&RawValue| part.get() != "null");
        Self { content: part("content"), structured: part("structuredContent") }
    }
}

impl<'a> ResultParts<'a> {
    /// Splits a stored result, and leaves its structured content unparsed.
    pub fn of(output: &'a Json) -> Self {
        let StoredResult { content, structured } = StoredResult::of(output);
        let blocks = content.and_then(|blocks| serde_json::from_str(blocks.get()).ok());
        Self { structured, blocks: blocks.unwrap_or_default() }
    }

    pub fn first_text(&self) -> Option<&str> {
        first_text_in(&self.blocks)
    }

    /// Returns the same texts as [`other_texts`].
    pub fn other_texts(&self) -> impl Iterator<Item = &str> {
        other_texts_in(&self.blocks, self.structured.is_some())
    }
}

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
    borrowed_data_of(output).into_owned()
}

/// Works like [`data_of`], but does not copy structured content.
pub(crate) fn borrowed_data_of(output: &Value) -> Cow<'_, Value> {
    match (structured_content(output), first_text(output)) {
        (Some(structured), _) => Cow::Borrowed(structured),
        (None, Some(text)) => Cow::Owned(parse_lenient(text).unwrap_or_else(|| text.into())),
        (None, None) => Cow::Owned(Value::Null),
    }
}

/// Returns a result's data as unparsed JSON, if the data is a large list or object in the result's text.
pub fn unparsed_data_of(output: &Value) -> Option<Json> {
    large_json_in(first_text(output).filter(|_| structured_content(output).is_none())?)
}

/// Returns the text as unparsed JSON, if it is a large list or object.
pub fn large_json_in(text: &str) -> Option<Json> {
    if text.len() <= MAX_REWRITTEN_BYTES || !text.trim_start().starts_with(['{', '[']) {
        return None;
    }
    Json::compacted(serde_json::from_slice(&without_lone_surrogates(text.as_bytes())).ok()?)
}

/// Returns the text in a result that [`data_of`] does not cover: the other text blocks, and the text or URI of each
/// resource. The first text block is left out if it is the data, or a JSON copy of the structured content.
pub(crate) fn other_texts(output: &Value) -> impl Iterator<Item = &str> {
    other_texts_in(blocks_of(output), structured_content(output).is_some())
}

pub(crate) fn first_text(output: &Value) -> Option<&str> {
    first_text_in(blocks_of(output))
}

fn other_texts_in(blocks: &[Value], is_structured: bool) -> impl Iterator<Item = &str> {
    let is_json = |text: &str| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
    let texts = blocks.iter().filter_map(|block| block.get("text")?.as_str()).enumerate();
    let others = texts.filter(move |(index, text)| *index > 0 || is_structured && !is_json(text));
    others
        .map(|(_, text)| text)
        .chain(blocks.iter().filter_map(|block| block.pointer("/resource/text").or(block.get("uri"))?.as_str()))
}

fn first_text_in(blocks: &[Value]) -> Option<&str> {
    blocks.iter().find(|block| block.get("type").is_some_and(|kind| kind == "text"))?.get("text")?.as_str()
}

fn blocks_of(output: &Value) -> &[Value] {
    output.get("content").and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

fn structured_content(output: &Value) -> Option<&Value> {
    output.get("structuredContent").filter(|structured| !structured.is_null())
}
