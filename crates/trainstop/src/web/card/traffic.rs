//! This module renders a sandboxed program's request or push, as the rows of a card's list of arguments.

use maud::{Markup, html};
use serde_json::{Value, json};
use trainstop_core::model::traffic::{PushArguments, PushedCommit, RefUpdate, UpdateKind, Upload};
use trainstop_core::report::traffic_view::{
    BodyView, RequestView, TrafficView, counted, format_size, unlisted_note, update_verb,
};

use crate::web::text::{json_value, name, untrusted};

/// The number of commits or files that are shown before the rest are folded away.
const FOLD_AFTER_ITEMS: usize = 10;

pub fn rows(view: &TrafficView) -> Markup {
    match view {
        TrafficView::Request(request) => request_rows(request),
        TrafficView::Push { url, push } => push_rows(url, push),
    }
}

/// Returns the text that the rows show, with its escapes decoded, to be searched for look-alike host names.
pub fn decoded_values(view: &TrafficView) -> Value {
    match view {
        TrafficView::Push { push, .. } => json!(push),
        TrafficView::Request(RequestView { parameters, headers, body, .. }) => {
            let body = match body {
                BodyView::Empty | BodyView::Upload(_) => Value::Null,
                BodyView::Text(text) => json!(text),
                BodyView::Json { value, .. } => value.clone(),
                BodyView::Form { fields, .. } => json!(fields),
            };
            json!([parameters, headers, body])
        }
    }
}

fn request_rows(request: &RequestView) -> Markup {
    let RequestView { method, url, parameters, mutations, content_type, body, headers, ordinary_headers, .. } = request;
    html! {
        (row("Request", html! { p.address { strong { (untrusted(method)) } " " (untrusted(url)) } }))
        @if !parameters.is_empty() { (row("Query, decoded", pairs(parameters))) }
        @if !mutations.is_empty() { (row("Mutations", html! { p.address { strong { (untrusted(&mutations.join(", "))) } } })) }
        (row("Body", html! {
            (body_of(body))
            @if let Some(content_type) = content_type { p.aside { "Sent as " code { (untrusted(content_type)) } } }
            @if let BodyView::Json { text, .. } | BodyView::Form { text, .. } = body {
                details { summary { "The exact text" } div.text.source-text { (untrusted(text)) } }
            }
        }))
        @if !headers.is_empty() || !ordinary_headers.is_empty() {
            (row("Headers", html! {
                @if !headers.is_empty() { (pairs(headers)) }
                @if !ordinary_headers.is_empty() {
                    details { summary { (counted(ordinary_headers.len() as u64, "ordinary header")) } (pairs(ordinary_headers)) }
                }
            }))
        }
    }
}

fn body_of(body: &BodyView) -> Markup {
    html! {
        @match body {
            BodyView::Empty => span.plain { "none" },
            BodyView::Text(text) => div.text.source-text { (untrusted(text)) },
            BodyView::Json { value, .. } => (json_value(value)),
            BodyView::Form { fields, .. } => (pairs(fields)),
            // The card's warnings name the secret, if there is one.
            BodyView::Upload(Upload { media_type, bytes, sha256, secret: _ }) => {
                p { "An upload that is too large to show, or is not text. Only these exact bytes can be sent." }
                dl.fields.upload {
                    dt { "Type" } dd { @if media_type.is_empty() { span.plain { "not given" } } @else { (untrusted(media_type)) } }
                    dt { "Size" } dd { (format_size(*bytes)) }
                    dt { "SHA-256" } dd { code { (untrusted(sha256)) } }
                }
            }
        }
    }
}

fn push_rows(url: &str, push: &PushArguments) -> Markup {
    // The URL ends with the repository, and the card's warnings name the secret.
    let PushArguments { repository: _, options, atomic, updates, commits, commit_count, files, file_count, secret: _ } =
        push;
    let file = |path: &String| html! { code.quoted { (name(path)) } };
    html! {
        (row("Repository", html! { p.address { (untrusted(url)) } }))
        (row("Refs", html! {
            ul.listing { @for update in updates { li { (ref_update(update)) } } }
            @if *atomic { p.aside { "The server must make all of these changes or none." } }
        }))
        @if !options.is_empty() {
            (row("Push options", html! {
                ul.listing { @for option in options { li { (json_value(&option.as_str().into())) } } }
                p.aside { "An option can make the server do more, such as merge the branch." }
            }))
        }
        (row(&counted(*commit_count as u64, "commit"), listing(commits, *commit_count, "commit", commit)))
        (row(&counted(*file_count as u64, "file"), listing(files, *file_count, "file", file)))
    }
}

fn ref_update(RefUpdate { name, old, new, kind, lost_commits: _ }: &RefUpdate) -> Markup {
    let is_destructive = matches!(kind, UpdateKind::Force | UpdateKind::Delete);
    html! {
        p { span.chip.bad[is_destructive] { (update_verb(*kind)) } " " strong { code { (untrusted(name)) } } }
        dl.ids {
            @for (label, id) in [("From", old), ("To", new)] {
                dt { (label) }
                dd { @if id.bytes().all(|digit| digit == b'0') { span.plain { "nothing" } } @else { code { (untrusted(id)) } } }
            }
        }
    }
}

fn commit(PushedCommit { id, author, subject, on_server }: &PushedCommit) -> Markup {
    html! {
        div.subject { (untrusted(subject)) }
        div.byline { (untrusted(author)) @if *on_server { " " span.chip { "Already on the server" } } }
        div.byline { code { (untrusted(id)) } }
    }
}

/// Renders the commits or the files of a push. `count` is the number that the push has, which may be more than `items`.
fn listing<T>(items: &[T], count: usize, noun: &str, render: impl Fn(&T) -> Markup) -> Markup {
    let (first, rest) = items.split_at(items.len().min(FOLD_AFTER_ITEMS));
    let list = |items: &[T]| html! { ul.listing { @for item in items { li { (render(item)) } } } };
    html! {
        @if count == 0 { span.plain { "none" } }
        @if !first.is_empty() { (list(first)) }
        @if !rest.is_empty() { details { summary { (counted(rest.len() as u64, &format!("more {noun}"))) } (list(rest)) } }
        @if let Some(note) = unlisted_note(items.len(), count, noun) { p.note.warn { (note) } }
    }
}

fn row(label: &str, content: Markup) -> Markup {
    html! { div { dt { (label) } dd { (content) } } }
}

/// Renders names with their values. A name may occur more than once.
fn pairs(pairs: &[(String, String)]) -> Markup {
    html! { dl.fields { @for (key, value) in pairs { dt { (name(key)) } dd { (json_value(&value.as_str().into())) } } } }
}
