//! This module provides the layout around every page: the HTML head, the navigation bar and the list of keyboard
//! shortcuts.

use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};
use trainstop_core::Status;
use trainstop_core::model::override_target::OverrideTarget;

use super::text::{time_left, untrusted};
use super::visitor::{PageResult, Visitor};
use super::words;

const SHORTCUTS: [(&str, &str); 8] = [
    ("j  k", "Next and previous in a list"),
    ("Enter", "Open it"),
    ("Esc", "Leave a field, close a menu, or go back to the inbox"),
    ("a", "Choose to approve"),
    ("d", "Choose to reject, and write why"),
    ("Ctrl+Enter", "Send what you chose"),
    ("/", "Search"),
    ("?", "This list"),
];

/// Wraps `main` in the layout for a signed-in person.
pub fn page(visitor: &Visitor, title: &str, main: Markup) -> PageResult {
    let count = |status| visitor.gate.queries().count(&visitor.caller, status);
    let tabs = [
        ("/", "Inbox", count(Status::WaitingApproval)?),
        ("/doubts", "In doubt", count(Status::Unknown)?),
        ("/history", "History", 0),
        ("/review", "Review", 0),
        ("/remembered", "Remembered", 0),
        ("/policy", "Policy", 0),
    ];
    let path = visitor.path_and_query.split('?').next();
    let halts = if path == Some("/halts") { Vec::new() } else { visitor.gate.halts().list(&visitor.caller)? };
    let halted = Vec::from_iter(halts.iter().map(ToString::to_string)).join("; ");
    let overrides = visitor.gate.admin().overrides(&visitor.caller)?;
    let body = html! {
        a.skip href="#main" { "Skip to the content" }
        header.top {
            a.brand href="/" { img src="/assets/icon.svg" alt="" width="22" height="22"; span { "trainstop" } }
            button #menu .quiet type="button" aria-expanded="false" aria-controls="tabs" { "Menu" }
            nav #tabs aria-label="Sections" data-live {
                @for (href, name, count) in tabs {
                    a id={ "tab-" (href.trim_matches('/')) } href=(href) aria-current=[(path == Some(href)).then_some("page")] {
                        (name) @if count > 0 { " " span.count { (count) } }
                    }
                }
            }
            form.who method="post" action="/signout" {
                (visitor.csrf_field())
                span { (untrusted(&visitor.member.name)) }
                button.quiet { "Sign out" }
            }
        }
        p #offline .note.warn role="status" hidden { "The gate cannot be reached, so this page may be out of date." }
        main #main {
            div #halted data-live { @if !halts.is_empty() { p.note.bad { a href="/halts" { "Halted" } ": " (untrusted(&halted)) "." } } }
            div #observed data-live {
                @for active in overrides.iter().filter(|active| matches!(active.target, OverrideTarget::Agent { .. })) {
                    p.note.warn {
                        a href="/policy#overrides" { "Observing" } ": " (untrusted(&active.by)) " " (words::message(&active.target.to_string())) ". "
                        (time_left(active.expires_at))
                    }
                }
            }
            (main)
        }
        dialog #keys aria-labelledby="keys-title" {
            h2 #keys-title { "Keys" }
            dl.facts { @for (keys, meaning) in SHORTCUTS { dt { kbd { (keys) } } dd { (meaning) } } }
            form method="dialog" { button { "Close" } }
        }
    };
    Ok(document(title, body))
}

/// Wraps `main` in a layout with no navigation, for a person who may not be signed in.
pub fn signed_out_page(title: &str, main: Markup) -> Response {
    document(title, centered_panel(main))
}

/// Returns a page that stays hidden while `session.js` fetches the real page. The person sees it only if that fetch
/// fails.
pub fn placeholder(title: &str, main: Markup) -> Response {
    document(title, html! { div #placeholder { (centered_panel(main)) } })
}

fn centered_panel(main: Markup) -> Markup {
    html! {
        main.door {
            p.brand { img src="/assets/icon.svg" alt="" width="22" height="22"; "trainstop" }
            div.panel { (main) }
        }
    }
}

fn document(title: &str, body: Markup) -> Response {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1, interactive-widget=resizes-content";
                // This tag stops a phone's browser from turning the numbers and addresses in a call's arguments into
                // links.
                meta name="format-detection" content="telephone=no, email=no, address=no, date=no";
                meta name="color-scheme" content="light dark";
                title { (title) " · trainstop" }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href="/assets/app.css";
                script src="/assets/session.js" {}
                script type="module" src="/assets/app.js" {}
                script type="module" src="/assets/pages.js" {}
            }
            body { (body) }
        }
    };
    Html(page.into_string()).into_response()
}
