//! This module renders a diff.

use maud::{Markup, html};
use trainstop_core::report::change::{DiffLine, DiffRow, DiffSpan, LineChange, TextDiff};
use trainstop_core::report::traffic_view::counted;

use crate::web::text::untrusted;

/// Renders a diff, after the notes that say what it cannot show.
pub fn diff(diff: &TextDiff) -> Markup {
    html! {
        @if diff.is_cut {
            p.note.warn { "This change is too large to show in full here. " a href="?exact=1#exact" { "Read all that will be sent" } "." }
        }
        @for remark in diff.remarks() { p.note { (remark) } }
        @if !diff.rows.is_empty() {
            div.diff translate="no" {
                @for row in &diff.rows {
                    @match row {
                        DiffRow::Line(it) => (line(it, diff.is_white_space_only)),
                        DiffRow::Gap(words) => div.gap { (untrusted(words)) },
                    }
                }
            }
        }
    }
}

/// Renders the numbers of added and removed lines.
pub fn line_counts(diff: &TextDiff) -> Markup {
    html! {
        span.counts {
            @if diff.added_lines > 0 { span.plus { "+" (diff.added_lines) } " " }
            @if diff.removed_lines > 0 { span.minus { "−" (diff.removed_lines) } }
        }
    }
}

fn line(DiffLine { change, number, spans, ending }: &DiffLine, is_white_space_only: bool) -> Markup {
    let (class, sign) = match change {
        LineChange::Kept => ("kept", ""),
        LineChange::Removed => ("minus", "−"),
        LineChange::Added => ("plus", "+"),
    };
    let is_blank = |text: &str| text.bytes().all(|byte| byte == b' ' || byte == b'\t');
    let drawn = |text: &str| html! { span.blank { (text.replace(' ', "·").replace('\t', "→")) } };
    html! {
        div class=(class) {
            span.number { @if let Some(number) = number { (number) } }
            span.sign { (sign) }
            span.code {
                @for span in spans {
                    @match span {
                        DiffSpan::Plain(text) if is_white_space_only && *change != LineChange::Kept && spans.len() == 1 && is_blank(text) => (drawn(text)),
                        DiffSpan::Plain(text) => (untrusted(text)),
                        DiffSpan::Changed(text) => {
                            @let text = if is_blank(text) { drawn(text) } else { untrusted(text) };
                            @if *change == LineChange::Removed { del { (text) } } @else { ins { (text) } }
                        }
                        DiffSpan::Omitted(count) => span.remark { (counted(*count as u64, "character")) " not shown" },
                    }
                }
                @if let Some(ending) = ending { span.remark { (ending) } }
            }
        }
    }
}
