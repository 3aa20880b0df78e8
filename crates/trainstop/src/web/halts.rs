//! This module renders the Halt page, which lists the halts in force and lets a reviewer begin one.

use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};
use trainstop_core::state::halts::{Halt, HaltTarget};
use trainstop_core::{Problem, ProblemKind};
use trainstop_engine::Halts;

use super::layout;
use super::text::{timestamp, untrusted};
use super::visitor::{PageResult, SignedInForm, Visitor};
use crate::door::request::{PathParameter, invalid};

/// The reason that is recorded if the person gives none, since there may be no time to write one.
const DEFAULT_REASON: &str = "It was halted from the inbox.";

pub async fn page(visitor: Visitor) -> PageResult {
    let (policy, halts) = (visitor.gate.policy(), visitor.gate.halts());
    let in_force = halts.list(&visitor.caller)?;
    let main = html! {
        h1 { "Halt" }
        div.narrow {
            @for halt in &in_force { (row(&visitor, halt)?) }
            @if in_force.is_empty() { p.dim { "Nothing is halted." } }
            @if halts.may_begin(&visitor.caller) {
                form method="post" action="/halts" {
                    p { "A halt refuses new calls, reads too, and blocks those that wait. Only an admin can end it." }
                    label for="target" { "What to halt" }
                    select #target name="target" {
                        option value="all" { "Every agent" }
                        optgroup label="One agent" { @for agent in policy.agent_names() { option value={ "agent:" (agent) } { (agent) } } }
                        optgroup label="One tool" { @for tool in policy.tools() { option value={ "tool:" (tool.name) } { (tool.name) } } }
                    }
                    label for="reason" { "Why " span.dim { "(optional)" } }
                    input #reason name="reason" autocomplete="off";
                    (visitor.csrf_field())
                    div.buttons { button.stop { "Halt now" } }
                }
            }
        }
    };
    layout::page(&visitor, "Halt", main)
}

pub async fn begin(SignedInForm(visitor, form): SignedInForm) -> PageResult {
    let target = match form.text("target").split_once(':').unwrap_or((form.text("target"), "")) {
        ("all", "") => HaltTarget::All,
        ("agent", agent) => HaltTarget::Agent(agent.to_owned()),
        ("tool", tool) => HaltTarget::Tool(tool.to_owned()),
        _ => return Err(invalid("Choose what to halt.").into()),
    };
    let reason = form.get("reason").unwrap_or(DEFAULT_REASON).into();
    let (halt, blocked) = visitor.gate.halts().begin_and_count(&visitor.caller, target, reason).await?;
    // The count is not stored, so it travels in the URL, under the halt's id.
    let query = blocked.map(|count| format!("?{}={count}", halt.id)).unwrap_or_default();
    Ok(Redirect::to(&format!("/halts{query}")).into_response())
}

pub async fn end(PathParameter(id): PathParameter, SignedInForm(visitor, _): SignedInForm) -> PageResult {
    match visitor.gate.halts().end(&visitor.caller, id).await {
        // If the halt has ended in the meantime, the person has what they wanted, and the list shows that.
        Err(problem) if problem.kind != ProblemKind::NotFound => Err(problem.into()),
        Ok(()) | Err(_) => Ok(Redirect::to("/halts").into_response()),
    }
}

fn row(visitor: &Visitor, halt: &Halt) -> Result<Markup, Problem> {
    let halts = visitor.gate.halts();
    let in_flight = halts.in_flight(&visitor.caller, halt)?;
    Ok(html! {
        form.note.bad.settling method="post" action={ "/halts/" (halt.id) "/end" } data-decision {
            p { strong { (untrusted(&halt.by)) } " halted " (untrusted(&halt.to_string())) " (" (timestamp(halt.begun_at)) ")." }
            @if !halt.reason.is_empty() { blockquote { (untrusted(&halt.reason)) } }
            @if let Ok(blocked) = visitor.query().text(&halt.id).parse::<usize>() {
                p role="status" {
                    @match blocked {
                        0 => "None of the calls that you can see was waiting.",
                        1 => "It blocked 1 waiting call.",
                        _ => { "It blocked " (blocked) " waiting calls." },
                    }
                    @if blocked > 0 { " " a href="/history?status=blocked" { "See what is blocked" } }
                }
            }
            @if !in_flight.is_empty() {
                p { "These calls had already been sent, and are still running:" }
                ul { @for id in in_flight { li { a href={ "/actions/" (id) } { (id) } } } }
            }
            p { (Halts::UNLISTED) }
            @if halts.may_end(&visitor.caller, &halt.id)? { (visitor.csrf_field()) div.buttons { button { "End this halt" } } }
        }
    })
}
