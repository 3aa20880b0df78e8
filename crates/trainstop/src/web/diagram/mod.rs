//! This module draws a workflow as SVG, and says the same in words. `layers` decides where each part goes.

mod layers;

use maud::{Markup, html};
use trainstop_core::Digest;
use trainstop_core::policy::Workflow;

use self::layers::{LINE_HEIGHT, StateBox, WorkflowDrawing};
use super::text::untrusted;

/// The size of the largest workflow that is drawn. A larger one is easier to read as a list.
const MAX_STATES: usize = 40;
const MAX_MOVES: usize = 120;
/// The width of the widest drawing that is shrunk to fit a phone. A wider one scrolls, so that its names stay legible.
const MAX_SHRUNK_WIDTH: usize = 340;

pub fn draw(workflow: &Workflow) -> Markup {
    let is_drawn = workflow.states.len() <= MAX_STATES && workflow.states.values().flatten().count() <= MAX_MOVES;
    let sentences = sentences(workflow);
    html! {
        @if is_drawn { (picture(workflow, &sentences.join(" "))) }
        details open[!is_drawn] {
            summary { "The same in words" }
            ul.moves { @for sentence in &sentences { li { (untrusted(sentence)) } } }
        }
    }
}

fn sentences(workflow: &Workflow) -> Vec<String> {
    let describe = |state: &String| match workflow.states.get(state).filter(|moves| !moves.is_empty()) {
        Some(moves) => format!("{state} leads to {}.", moves.join(" or ")),
        None => format!("{state} is final."),
    };
    let start = workflow.initial.iter().map(|state| format!("It starts at {state}."));
    start.chain(layers::in_order(workflow).into_iter().map(describe)).collect()
}

fn picture(workflow: &Workflow, label: &str) -> Markup {
    let WorkflowDrawing { width, height, boxes, arrows } = layers::lay_out(workflow);
    let marker = format!("arrow{:.8}", Digest::of(&workflow.name).to_string());
    let (tip, is_wide) = (format!("url(#{marker})"), width > MAX_SHRUNK_WIDTH);
    html! {
        div.drawing.wide[is_wide] tabindex=[is_wide.then_some(0)] {
            svg.diagram width=(width) height=(height) viewBox={ "0 0 " (width) " " (height) } role="img" aria-label=(label) {
                marker id=(marker) viewBox="0 0 10 10" refX="9" refY="5" markerWidth="6" markerHeight="6" orient="auto-start-reverse" {
                    path.tip d="M0 0L10 5L0 10z" {}
                }
                @for arrow in &arrows {
                    path.edge.back[arrow.is_back] d=(arrow.path) marker-start=[arrow.is_back.then_some(&tip)] marker-end=[(!arrow.is_back).then_some(&tip)] {}
                }
                @for state in &boxes { (state_box(workflow, state)) }
            }
        }
        p.print {
            @if workflow.initial.is_some() { "It starts at the blue state. " }
            @if boxes.iter().any(|state| is_final(workflow, state.name)) { "A rounded state is final. " }
            @if arrows.iter().any(|arrow| arrow.is_back) { "A dashed arrow leads back." }
        }
    }
}

fn state_box(workflow: &Workflow, StateBox { name, lines, x, y, width, height }: &StateBox<'_>) -> Markup {
    let (is_first, is_last) = (workflow.initial.as_deref() == Some(*name), is_final(workflow, name));
    let first_line = y + (height + LINE_HEIGHT - lines.len() * LINE_HEIGHT) / 2;
    html! {
        rect.first[is_first].last[is_last] x=(x) y=(y) width=(width) height=(height) rx=(if is_last { 16 } else { 4 }) {}
        text {
            @for (index, line) in lines.iter().enumerate() { tspan x=(x + width / 2) y=(first_line + index * LINE_HEIGHT) { (line) } }
        }
    }
}

fn is_final(workflow: &Workflow, state: &str) -> bool {
    workflow.states.get(state).is_none_or(Vec::is_empty)
}
