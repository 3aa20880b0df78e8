//! Formats a sandboxed program's request or push, for the card that a reviewer sees at a terminal.

use serde_json::Value;
use trainstop_core::model::traffic::{PushArguments, PushedCommit, RefUpdate, Upload};
use trainstop_core::report::traffic_view::{
    BodyView, RequestView, TrafficView, counted, format_size, unlisted_note, update_verb,
};

use crate::console::terminal::escape_unambiguously;

/// Returns the view of `action`, which is the API's JSON, if the action is a sandboxed program's request or push.
pub fn view_of(action: &Value) -> Option<TrafficView> {
    TrafficView::of(action.get("proxied")?.get("base_url").and_then(Value::as_str), action.get("arguments")?)
}

/// Returns the lines that take the place of the card's list of arguments.
pub fn lines(view: &TrafficView) -> Vec<String> {
    let mut card = IndentedLines { lines: Vec::new() };
    for warning in view.warnings() {
        card.add(1, &format!("Warning: {warning}"));
    }
    match view {
        TrafficView::Request(request) => card.add_request(request),
        TrafficView::Push { url, push } => card.add_push(url, push),
    }
    card.lines
}

/// The lines of a card. Each is escaped as it is added, so no text can start a line of its own.
struct IndentedLines {
    lines: Vec<String>,
}

impl IndentedLines {
    fn add(&mut self, depth: usize, line: &str) {
        self.lines.push(format!("{}{}", "  ".repeat(depth), escape_unambiguously(line)));
    }

    fn add_request(&mut self, request: &RequestView) {
        let RequestView { method, url, parameters, mutations, content_type, body, headers, ordinary_headers, .. } =
            request;
        self.add(1, &format!("{method} {url}"));
        self.add_pairs("Query, decoded:", parameters);
        if !mutations.is_empty() {
            self.add(1, &format!("Mutations: {}", mutations.join(", ")));
        }
        let label = content_type.as_ref().map_or("Body:".to_owned(), |name| format!("Body, sent as {name}:"));
        match body {
            BodyView::Empty => self.add(1, &format!("{label} none")),
            BodyView::Text(text) => self.add_block(1, &label, text),
            BodyView::Json { value, .. } => self.add_value(1, &label, value),
            BodyView::Form { fields, .. } => self.add_pairs(&label, fields),
            // The warnings name the secret, if there is one.
            BodyView::Upload(Upload { media_type, bytes, sha256, secret: _ }) => {
                self.add(1, &format!("{label} an upload that is too large to show, or is not text"));
                self.add(2, &format!("Type     {}", if media_type.is_empty() { "not given" } else { media_type }));
                self.add(2, &format!("Size     {}", format_size(*bytes)));
                self.add(2, &format!("SHA-256  {sha256}"));
            }
        }
        self.add_pairs("Headers:", headers);
        // A terminal cannot fold these away, so they come last.
        self.add_pairs("Ordinary headers:", ordinary_headers);
    }

    fn add_push(&mut self, url: &str, push: &PushArguments) {
        // The URL ends with the repository, and the warnings give the secret and the number of lost commits.
        let PushArguments {
            repository: _,
            options,
            atomic,
            updates,
            commits,
            commit_count,
            files,
            file_count,
            secret: _,
        } = push;
        self.add(1, &format!("Push to {url}{}", if *atomic { ", all refs or none" } else { "" }));
        for RefUpdate { name, old, new, kind, lost_commits: _ } in updates {
            self.add(1, &format!("{} {name}", update_verb(*kind)));
            for (label, id) in [("from", old), ("to  ", new)] {
                self.add(2, &format!("{label} {}", if id.bytes().all(|digit| digit == b'0') { "nothing" } else { id }));
            }
        }
        for option in options {
            self.add_value(1, "Push option:", &option.as_str().into());
        }

        self.add(1, &counted(*commit_count as u64, "commit"));
        for PushedCommit { id, author, subject, on_server } in commits {
            self.add(2, &format!("{id} {}by {author}", if *on_server { "already on the server, " } else { "" }));
            self.add(3, &format!("| {subject}"));
        }
        if let Some(note) = unlisted_note(commits.len(), *commit_count, "commit") {
            self.add(1, &note);
        }
        self.add(1, &counted(*file_count as u64, "file"));
        for path in files {
            self.add(2, &quoted_unless_plain(path));
        }
        if let Some(note) = unlisted_note(files.len(), *file_count, "file") {
            self.add(1, &note);
        }
    }

    fn add_pairs(&mut self, label: &str, pairs: &[(String, String)]) {
        if !pairs.is_empty() {
            self.add(1, label);
        }
        for (name, value) in pairs {
            self.add_value(2, &format!("{}:", quoted_unless_plain(name)), &value.as_str().into());
        }
    }

    /// Adds a JSON value, with a line for each value inside it. Only a string is in quotes or behind bars, so that its
    /// type is visible.
    fn add_value(&mut self, depth: usize, label: &str, value: &Value) {
        match value {
            Value::String(text) if text.contains('\n') => self.add_block(depth, label, text),
            Value::String(text) => self.add(depth, &format!("{label} \"{text}\"")),
            Value::Array(items) if !items.is_empty() => {
                self.add(depth, label);
                for item in items {
                    self.add_value(depth + 1, "-", item);
                }
            }
            Value::Object(fields) if !fields.is_empty() => {
                self.add(depth, label);
                for (name, value) in fields {
                    self.add_value(depth + 1, &format!("{}:", quoted_unless_plain(name)), value);
                }
            }
            _ => self.add(depth, &format!("{label} {value}")),
        }
    }

    /// Adds text with its own line breaks. Each line starts with a bar, so that it cannot pass for a part of the card.
    fn add_block(&mut self, depth: usize, label: &str, text: &str) {
        self.add(depth, label);
        for line in text.split('\n') {
            self.add(depth + 1, &format!("| {line}"));
        }
    }
}

/// Puts a name in quotes if it could otherwise be mistaken for another name, or for a name with a value.
fn quoted_unless_plain(name: &str) -> String {
    let is_plain = !name.is_empty() && !name.contains(|next: char| next.is_whitespace() || "\":|".contains(next));
    if is_plain { name.to_owned() } else { Value::from(name).to_string() }
}
