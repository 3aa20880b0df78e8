//! Reads an API's description in OpenAPI 3 or Swagger 2: its address, its operations and how it authenticates callers.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use percent_encoding::percent_decode_str;
use serde_json::Value;
use trainstop_core::policy::yaml;
use url::Url;

use crate::cli::init::proposed_tools::plain_name;
use crate::console::client::{items_at, text_at};
use crate::console::terminal::{inline, print_stderr};

const METHODS: [&str; 6] = ["get", "head", "post", "put", "patch", "delete"];
/// The most references that are followed to reach one definition.
const MAX_REFERENCE_STEPS: usize = 16;

/// A parsed OpenAPI or Swagger file.
pub struct ApiDocument {
    content: Value,
}

/// One method on one path.
pub struct ApiOperation<'a> {
    /// The name that its tool gets, unless that is taken.
    pub name: String,
    pub method: String,
    pub path: &'a str,
    pub definition: &'a Value,
    /// The definition of the path, which all of its methods share.
    pub shared: &'a Value,
}

impl ApiDocument {
    pub fn read(path: &Path) -> Result<Self> {
        let file = trainstop_engine::read_file(path)?;
        let content: Value = if file.text.trim_start().starts_with('{') {
            serde_json::from_str(&file.text).with_context(|| format!("cannot read {} as JSON", file.name))?
        } else {
            yaml::read(&file)
                .map_err(|it| anyhow!("cannot read {} as YAML: {} on line {}", it.file, it.message, it.line))?
        };
        let is_known = content.get("openapi").or(content.get("swagger")).is_some();
        ensure!(is_known, "{} has no `openapi` or `swagger` key, so it does not describe an API", file.name);
        Ok(Self { content })
    }

    pub fn is_swagger(&self) -> bool {
        self.content.get("openapi").is_none()
    }

    /// Returns a key that an operation may set, and otherwise inherits from the document.
    pub fn inherited<'a>(&'a self, operation: &ApiOperation<'a>, key: &str) -> &'a [Value] {
        let list = operation.definition.get(key).or(self.content.get(key));
        list.and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    pub fn operations(&self) -> Vec<ApiOperation<'_>> {
        let mut operations = Vec::new();
        let paths = self.content.get("paths").and_then(Value::as_object).into_iter().flatten();
        for (path, shared) in paths.filter(|(path, _)| path.starts_with('/')) {
            let Ok(shared) = self.resolve(shared).inspect_err(|why| warn(&format!("{path} is passed over: {why}")))
            else {
                continue;
            };
            for (method, definition) in METHODS.iter().filter_map(|method| Some((method, shared.get(method)?))) {
                let id = Some(text_at(definition, "/operationId")).filter(|id| !id.is_empty());
                let name = snake_case(&id.map_or_else(|| format!("{method} {path}"), str::to_owned));
                operations.push(ApiOperation { name, method: method.to_uppercase(), path, definition, shared });
            }
        }
        operations
    }

    /// Returns the definition that `value` refers to with `$ref`, or `value` itself if it is not a reference.
    pub fn resolve<'a>(&'a self, mut value: &'a Value) -> Result<&'a Value> {
        for _ in 0..MAX_REFERENCE_STEPS {
            let Some(reference) = value.get("$ref").and_then(Value::as_str) else { return Ok(value) };
            let elsewhere = || format!("it refers to {reference}, in another file; bundle the files into one");
            let pointer = percent_decode_str(reference.strip_prefix('#').with_context(elsewhere)?).decode_utf8_lossy();
            value = self
                .content
                .pointer(&pointer)
                .with_context(|| format!("it refers to {reference}, which is missing"))?;
        }
        bail!("its references lead in a circle")
    }

    /// Returns the API's base URL. `given` replaces the document's own, but keeps the document's path if it has none.
    pub fn base_url(&self, given: Option<&str>) -> Result<String> {
        let written = self.written_url();
        let url = match given {
            None => Url::parse(&written)
                .ok()
                .context("the file does not say where the API is; give its URL after the name")?,
            Some(given) => {
                let mut url = Url::parse(given).context("the API's URL is not a URL")?;
                if url.path() == "/" {
                    let path = url.join(&written).map(|whole| whole.path().to_owned()).unwrap_or_default();
                    url.set_path(&path);
                }
                url
            }
        };
        Ok(url.as_str().trim_end_matches('/').to_owned())
    }

    fn written_url(&self) -> String {
        let content = &self.content;
        if self.is_swagger() {
            let schemes = items_at(content, "/schemes");
            let scheme = if !schemes.is_empty() && schemes.iter().all(|it| it != "https") { "http" } else { "https" };
            return match text_at(content, "/host") {
                "" => text_at(content, "/basePath").to_owned(),
                host => format!("{scheme}://{host}{}", text_at(content, "/basePath")),
            };
        }
        let variables = content.pointer("/servers/0/variables").and_then(Value::as_object).into_iter().flatten();
        variables.fold(text_at(content, "/servers/0/url").to_owned(), |url, (name, variable)| {
            url.replace(&format!("{{{name}}}"), text_at(variable, "/default"))
        })
    }

    /// Returns the header that carries the API's credential, and the word that precedes the credential in it. Of the
    /// security schemes that these operations accept, a token is preferred to a password.
    pub fn credential_header(&self, operations: &[&ApiOperation<'_>]) -> Option<(String, &'static str)> {
        let defined =
            self.content.pointer("/components/securitySchemes").or(self.content.get("securityDefinitions"))?;
        let requirements = Vec::from_iter(operations.iter().flat_map(|it| self.inherited(it, "security")));
        let requirements = Vec::from_iter(requirements.into_iter().filter_map(Value::as_object));
        let mut names = Vec::from_iter(requirements.iter().flat_map(|requirement| requirement.keys()));
        // Some documents define their schemes, and never say where those apply.
        if operations.iter().all(|it| it.definition.get("security").is_none()) && self.content.get("security").is_none()
        {
            names.extend(defined.as_object()?.keys());
        }
        let usable = names.iter().filter_map(|name| Some((*name, header_for(self.resolve(defined.get(name)?).ok()?)?)));
        let rank =
            |(header, scheme): &(String, &str)| (*scheme == "Basic", !header.eq_ignore_ascii_case("authorization"));
        let chosen = usable.min_by_key(|(_, header)| rank(header));
        let is_enough = |name: &String| requirements.iter().all(|it| !it.contains_key(name) || it.len() == 1);
        match &chosen {
            None if !names.is_empty() => warn("no credential was written, because this API takes none in a header"),
            Some((name, _)) if !is_enough(name) => {
                warn(&format!("the API wants more than {name}, which is all that is sent"))
            }
            _ => {}
        }
        chosen.map(|(_, header)| header)
    }
}

impl ApiOperation<'_> {
    pub fn id(&self) -> &str {
        text_at(self.definition, "/operationId")
    }

    pub fn request_line(&self) -> String {
        format!("{} {}", self.method, self.path)
    }

    /// Returns the first line of the operation's summary, or else of its description, or else its name.
    pub fn summary(&self) -> &str {
        let mut texts = ["/summary", "/description"].into_iter().flat_map(|key| text_at(self.definition, key).lines());
        texts.find(|line| !line.trim().is_empty()).unwrap_or(&self.name).trim()
    }
}

/// Returns the header and the word for a security scheme, or `None` if the scheme does not use a header.
fn header_for(scheme: &Value) -> Option<(String, &'static str)> {
    let authorization = |word| Some(("Authorization".to_owned(), word));
    match (text_at(scheme, "/type"), text_at(scheme, "/scheme").to_lowercase().as_str()) {
        ("http", "bearer") | ("oauth2" | "openIdConnect", _) => authorization("Bearer"),
        ("http", "basic") | ("basic", _) => authorization("Basic"),
        ("apiKey", _) if text_at(scheme, "/in") == "header" => {
            // The format has no key for the word before an API key, so documents name it in the description.
            let (header, description) = (text_at(scheme, "/name"), text_at(scheme, "/description").to_lowercase());
            let is_quoted =
                |word: &str| ['"', '`', '\''].iter().any(|quote| description.contains(&format!("{quote}{word}")));
            match header.eq_ignore_ascii_case("authorization") {
                true if description.contains("bearer") => authorization("Bearer"),
                true if is_quoted("token") => authorization("token"),
                _ => Some((header.to_owned(), "")),
            }
        }
        _ => None,
    }
}

/// Converts a name such as `repoGetV2` or `issues/list-all` to lower-case words that are joined by `_`.
fn snake_case(name: &str) -> String {
    let mut spaced = String::new();
    for (before, next) in [' '].into_iter().chain(name.chars()).zip(name.chars()) {
        if next.is_ascii_uppercase() && (before.is_ascii_lowercase() || before.is_ascii_digit()) {
            spaced.push(' ');
        }
        spaced.push(if next.is_ascii_alphanumeric() { next.to_ascii_lowercase() } else { ' ' });
    }
    plain_name(&Vec::from_iter(spaced.split_whitespace()).join("_"))
}

fn warn(text: &str) {
    print_stderr(&format!("warning: {}", inline(text)));
}
