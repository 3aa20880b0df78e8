//! Compiles the keys that say where a tool runs: on an MCP server, as an HTTP request, as a local command, through the
//! sandbox's proxy, or in its caller.

use serde_json::{Value, json};

use super::{CALLER, EntryParser, ExposedContent, MAX_TIMEOUT_SECONDS, ProxyRoute, ToolCompiler, ToolEntry};
use crate::model::status::Risk;
use crate::policy::diagnostic::{Diagnostics, KeyPath};
use crate::policy::file::{HttpRequestFile, UpstreamFile};
use crate::policy::request::{BodyEncoding, RequestTemplate, is_http_token, is_reserved_header};
use crate::policy::{Credential, JsonTemplate, Program, Template};

/// The way in which a tool's calls are executed.
#[derive(Debug)]
pub enum Route {
    /// The gate calls the tool on an MCP server.
    Mcp,
    /// The gate fetches one of an MCP server's resources or prompts.
    McpContent(ExposedContent),
    /// The gate sends an HTTP request.
    Http(RequestTemplate),
    /// The gate runs this program with these arguments.
    Command(Program, Vec<Template>),
    /// The gate sends on a request that a program in a sandbox has made.
    Proxy(ProxyRoute),
    /// The program that proposed the call runs the tool itself, and reports the outcome.
    Caller,
    /// The gate puts a project back as it was in a snapshot.
    Restore,
}

impl ToolEntry {
    /// Returns true if the tool's definition comes from the policy and not from an MCP server.
    pub(super) fn is_defined_by_policy(&self) -> bool {
        self.file.request.is_some()
            || self.file.command.is_some()
            || self.exposed_content.is_some()
            || self.proxy_route.is_some()
    }

    /// Builds the schema of an HTTP or command tool that has no `schema` key. The schema defines exactly the arguments
    /// that the tool's templates use.
    pub(super) fn implied_schema(&self) -> Value {
        let mut texts = Vec::from_iter(["request", "command"].into_iter().filter_map(|key| self.written.get(key)));
        let mut properties = serde_json::Map::new();
        while let Some(value) = texts.pop() {
            texts.extend(value.as_array().into_iter().flatten());
            texts.extend(value.as_object().into_iter().flat_map(|fields| fields.values()));
            if let Some(template) = value.as_str().and_then(|text| Template::parse(text, false).ok()) {
                properties.extend(template.arguments().map(|name| (name.to_owned(), json!({}))));
            }
        }
        json!({ "type": "object", "properties": properties })
    }
}

impl ToolCompiler<'_> {
    pub(super) fn route(&self, entry: &ToolEntry, parser: &mut EntryParser<'_, '_>) -> Route {
        let ToolEntry { file, key_path, .. } = entry;
        if let Some(offer) = &entry.exposed_content {
            return Route::McpContent(offer.clone());
        }
        if let Some(route) = &entry.proxy_route {
            return Route::Proxy(route.clone());
        }
        if self.is_run_by_caller(entry) {
            let of_the_gate = [
                ("request", file.request.is_some()),
                ("env", !file.env.is_empty()),
                ("sandbox", file.sandbox.is_some()),
            ];
            let why = "on a tool that its caller runs";
            parser.diagnostics.misplaced_keys(key_path, of_the_gate, why);
            parser.diagnostics.misplaced_keys(
                &key_path.at("approval"),
                [("execute", file.approval.execute.is_some())],
                why,
            );
            let timed = [
                ("timeout_seconds", file.execution.timeout_seconds.is_some()),
                ("reconcile", file.execution.reconcile.is_some()),
            ];
            parser.diagnostics.misplaced_keys(&key_path.at("execution"), timed, why);
            return Route::Caller;
        }
        if entry.is_defined_by_policy() {
            parser.diagnostics.misplaced_keys(
                key_path,
                [("name", file.name.is_some())],
                "on a tool that is not an MCP server's",
            );
        } else {
            parser.diagnostics.misplaced_keys(
                key_path,
                [("description", file.description.is_some())],
                "on an MCP server's tool",
            );
        }
        if let Some(words) = &file.command {
            let of_a_server = [("upstream", file.upstream.is_some()), ("request", file.request.is_some())];
            parser.diagnostics.misplaced_keys(key_path, of_a_server, "on a command");
            return compile_command(words, entry, parser);
        }
        let of_a_command = [("env", !file.env.is_empty()), ("sandbox", file.sandbox.is_some())];
        parser.diagnostics.misplaced_keys(key_path, of_a_command, "on a tool that is not a command");
        match (self.find_upstream(entry, parser.diagnostics), &file.request) {
            (Some(UpstreamFile { http: Some(_), .. }), Some(file)) => return compile_request(file, entry, parser),
            (Some(UpstreamFile { http: Some(_), .. }), None) => {
                let hint = "write request: { method: POST, path: /things }";
                parser.diagnostics.error(key_path, "a tool on an HTTP upstream needs `request`", hint);
            }
            (Some(_), Some(_)) => {
                parser.diagnostics.misplaced_keys(key_path, [("request", true)], "on an MCP upstream")
            }
            (Some(_), None) | (None, _) => {}
        }
        Route::Mcp
    }

    pub(super) fn is_run_by_caller(&self, entry: &ToolEntry) -> bool {
        self.upstream_of(entry) == Some(CALLER)
    }

    /// Reports an error if `tool` is run by its caller, or belongs to the sandbox's proxy. The gate cannot call such a
    /// tool for a check or a rollback.
    pub(super) fn report_if_run_by_caller(&self, tool: &str, key_path: &KeyPath, diagnostics: &mut Diagnostics<'_>) {
        if self.entries.get(tool).is_some_and(|entry| self.is_run_by_caller(entry)) {
            diagnostics.error(
                key_path,
                format!("the gate cannot call `{tool}`, which its caller runs"),
                "name a tool that has a server or a command",
            );
        }
        if self.entries.get(tool).is_some_and(|entry| entry.proxy_route.is_some()) {
            let message = format!("the gate cannot call `{tool}`, which only a program in a sandbox uses");
            diagnostics.error(key_path, message, "name a tool that has a `request`");
        }
    }

    /// Returns the name of the tool's upstream: the entry's own, or else the default, or else the policy's only
    /// upstream. A command tool has no upstream, and nor has a tool for a sandbox's traffic to other hosts.
    pub(super) fn upstream_of<'s>(&'s self, entry: &'s ToolEntry) -> Option<&'s str> {
        if entry.proxy_route.is_some() {
            return entry.file.upstream.as_deref();
        }
        let only = self.file.upstreams.keys().next().filter(|_| self.file.upstreams.len() == 1);
        let named = entry.file.upstream.as_ref().or(self.file.defaults.upstream.as_ref());
        named.or(only).map(String::as_str).filter(|_| entry.file.command.is_none())
    }

    pub(super) fn validate_credential_scope(&self, entry: &ToolEntry, diagnostics: &mut Diagnostics<'_>) {
        let upstream = self.upstream_of(entry).and_then(|name| self.file.upstreams.get(name));
        let credential_names =
            upstream.and_then(|upstream| upstream.credential.as_ref()).into_iter().flat_map(|one| one.names());
        let credentials = Vec::from_iter(credential_names.filter_map(|name| self.credentials.get(name)));
        let key_path = entry.key_path.at("execution");
        let is_given = entry.file.execution.credential_scope.is_some();
        if is_given && !credentials.iter().copied().any(Credential::uses_scope) {
            let hint = "only `oauth2`, `grant` and a `vault` path with {scope} in it are narrowed by a scope";
            diagnostics.warn(&key_path.at("credential_scope"), "`credential_scope` has no effect on this tool", hint);
        }
        if credentials.iter().copied().any(Credential::needs_scope) {
            if upstream.is_some_and(|upstream| upstream.mcp.is_some()) {
                let message = "an MCP server's credential cannot have {scope} in its path, because the gate connects to the server without a scope";
                diagnostics.error(&entry.key_path, message, "use a path with no placeholder");
            } else if !is_given {
                diagnostics.error(
                    &key_path,
                    "this tool's credential needs a scope",
                    "add `execution.credential_scope`",
                );
            }
        }
    }

    /// Validates and returns `deduplicates_for_seconds`, the time for which the upstream acts only once on a repeated
    /// request.
    pub(super) fn deduplication(
        &self,
        ToolEntry { file, key_path, .. }: &ToolEntry,
        diagnostics: &mut Diagnostics<'_>,
    ) -> Option<u32> {
        const KEY: &str = "deduplicates_for_seconds";
        let seconds = file.execution.deduplicates_for_seconds;
        let key_path = key_path.at("execution");
        if file.request.is_none() {
            diagnostics.misplaced_keys(&key_path, [(KEY, seconds.is_some())], "on a tool that is not an HTTP request");
        } else if file.risk == Risk::Read {
            diagnostics.misplaced_keys(&key_path, [(KEY, seconds.is_some())], "on a read");
        }
        diagnostics.in_range(&key_path.at(KEY), seconds, 365 * MAX_TIMEOUT_SECONDS)
    }

    fn find_upstream(&self, entry: &ToolEntry, diagnostics: &mut Diagnostics<'_>) -> Option<&UpstreamFile> {
        let upstreams = &self.file.upstreams;
        let key_path = &entry.key_path;
        match self.upstream_of(entry) {
            Some(name) if upstreams.contains_key(name) => return upstreams.get(name),
            Some(name) if entry.file.upstream.is_some() => {
                diagnostics.unknown_name(&key_path.at("upstream"), "upstream", name, upstreams.keys())
            }
            Some(name) => diagnostics.unknown_name(
                &KeyPath::section("defaults").at("upstream"),
                "upstream",
                name,
                upstreams.keys(),
            ),
            None if upstreams.is_empty() => {
                diagnostics.error(key_path, "this tool has no upstream", "add one under `upstreams`")
            }
            None => diagnostics.error(key_path, "`upstream` is missing", "name one here, or under `defaults`"),
        }
        None
    }
}

fn compile_command(
    words: &[String],
    ToolEntry { file, key_path, .. }: &ToolEntry,
    parser: &mut EntryParser<'_, '_>,
) -> Route {
    let (name, words) = words.split_first().map_or(("", words), |(name, rest)| (name, rest));
    if name.is_empty() || name.contains('{') {
        let hint = "write command: [program, argument]; only the arguments may hold placeholders";
        parser.diagnostics.error(
            &key_path.at("command"),
            "a command starts with a program that no call can choose",
            hint,
        );
    }
    let mut templates = Vec::new();
    for (index, word) in words.iter().enumerate() {
        let key_path = key_path.at("command").at(index + 1);
        let Some(template) = parser.template(word, &key_path) else { continue };
        let is_free = |name: &&str| parser.schema.is_some_and(|schema| schema.takes_any_text(name));
        let free = template.leading_argument().filter(is_free);
        if let Some(name) = free.filter(|_| !words.iter().take(index).any(|before| before == "--")) {
            let hint = "put \"--\" before it, join it to its option with `=`, or give it a `pattern` or an `enum`";
            parser.diagnostics.warn(
                &key_path,
                format!("`{name}` could start with `-`, and be taken for an option"),
                hint,
            );
        }
        templates.push(template);
    }
    let all = Vec::from_iter(&templates);
    warn_about_unsent_arguments(arguments_not_included(&all, parser), &all, &key_path.at("command"), parser);
    Route::Command(Program::compile(name, &file.env, file.sandbox.as_ref(), key_path, parser.diagnostics), templates)
}

fn compile_request(file: &HttpRequestFile, entry: &ToolEntry, parser: &mut EntryParser<'_, '_>) -> Route {
    let key_path = entry.key_path.at("request");
    let is_plain =
        !file.path.contains(['?', '#', '\\']) && !file.path.split('/').any(|part| [".", ".."].contains(&part));
    if !file.path.starts_with('/') || !is_plain {
        let hint = "start it with /, leave out `.` and `..`, and put what follows a `?` under `query`";
        parser.diagnostics.error(&key_path.at("path"), "this is not a plain path", hint);
    }
    let segments =
        Vec::from_iter(file.path.split('/').skip(1).filter_map(|text| parser.template(text, &key_path.at("path"))));
    let query = parser.fields(&file.query, &key_path.at("query"));
    let mut headers = parser.fields(&file.headers, &key_path.at("headers"));
    for (name, _) in &mut headers {
        let key_path = key_path.at("headers").at(&name);
        name.make_ascii_lowercase();
        if !is_http_token(name) || is_reserved_header(name) || name == "authorization" {
            let hint = "the gate sets that header itself; a secret belongs in the upstream's `credential`";
            parser.diagnostics.error(&key_path, format!("the header `{name}` cannot be set here"), hint);
        }
    }
    if !file.method.has_body() {
        let of_a_body = [("body", file.body.is_some()), ("encoding", file.encoding.is_some())];
        parser.diagnostics.misplaced_keys(&key_path, of_a_body, &format!("on a {}", file.method));
    }
    let body = file.body.as_ref().map(|body| parser.json_template(body, &key_path.at("body")));

    let shapes = query.iter().chain(&headers).map(|(_, shape)| shape).chain(&body);
    let templates = Vec::from_iter(shapes.flat_map(JsonTemplate::templates).chain(&segments));
    let mut others = arguments_not_included(&templates, parser);
    if body.is_some() {
        warn_about_unsent_arguments(std::mem::take(&mut others), &templates, &key_path.at("body"), parser);
    }
    let encoding = file.encoding.unwrap_or(BodyEncoding::Json);
    Route::Http(RequestTemplate {
        method: file.method,
        segments,
        query,
        headers,
        body,
        encoding,
        remaining_arguments: others,
    })
}

/// Returns the arguments in the schema that none of the templates includes in full.
fn arguments_not_included(templates: &[&Template], parser: &EntryParser<'_, '_>) -> Vec<String> {
    let all = parser.schema.into_iter().flat_map(|schema| &schema.names);
    all.filter(|name| !templates.iter().any(|template| template.includes_whole_argument(name))).cloned().collect()
}

/// Warns about each argument in `unsent` that no template uses even in part. A reviewer who approves `dry_run: true`
/// assumes that the tool receives that argument.
fn warn_about_unsent_arguments(
    mut unsent: Vec<String>,
    templates: &[&Template],
    key_path: &KeyPath,
    parser: &mut EntryParser<'_, '_>,
) {
    unsent.retain(|name| !templates.iter().any(|template| template.arguments().any(|used| used == name)));
    for name in unsent {
        let message = format!("`{name}` is checked and shown to reviewers, but never sent");
        parser.diagnostics.warn(
            key_path,
            message,
            format!("add \"{{args.{name}}}\" here, or take it out of the schema"),
        );
    }
}
