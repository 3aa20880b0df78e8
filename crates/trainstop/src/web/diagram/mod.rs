//! This module draws a workflow as SVG. The states form one column, in the order in which they can be reached. A
//! transition to the next state is a straight arrow, one that skips ahead curves to the right, and one that goes back
//! curves to the left, so no arrow crosses a state.

use maud::{Markup, html};
use trainstop_core::policy::Workflow;

use crate::text::truncate_with_ellipsis;

const WIDTH: usize = 300;
const BOX_WIDTH: usize = 150;
const BOX_HEIGHT: usize = 34;
const ROW_HEIGHT: usize = 62;
const LEFT: usize = (WIDTH - BOX_WIDTH) / 2;

pub fn draw(workflow: &Workflow) -> Markup {
    let order = in_order(workflow);
    let row_of = |state: &String| order.iter().position(|other| *other == state);
    let moves = workflow
        .states
        .iter()
        .flat_map(|(from, moves)| moves.iter().filter_map(move |to| row_of(from).zip(row_of(to))));
    let says = |(from, moves): (&String, &Vec<String>)| {
        format!(
            "{from} {}.",
            if moves.is_empty() { "is final".to_owned() } else { format!("leads to {}", moves.join(" or ")) }
        )
    };
    let (arrow, label) = (
        format!("arrow{:.8}", trainstop_core::Digest::of(&workflow.name).to_string()),
        Vec::from_iter(workflow.states.iter().map(says)).join(" "),
    );
    html! {
        svg.diagram viewBox={ "0 0 " (WIDTH) " " (order.len() * ROW_HEIGHT) } role="img" aria-label=(label) {
            marker id=(arrow) viewBox="0 0 10 10" refX="9" refY="5" markerWidth="6" markerHeight="6" orient="auto" { path.tip d="M0 0L10 5L0 10z" {} }
            @for (from, to) in moves { path.edge d=(edge(from, to)) marker-end={ "url(#" (arrow) ")" } {} }
            @for (row, state) in order.iter().enumerate() {
                @let (is_first, is_last) = (workflow.initial.as_ref() == Some(*state), workflow.states.get(*state).is_none_or(Vec::is_empty));
                rect.first[is_first].last[is_last] x=(LEFT) y=(top(row)) width=(BOX_WIDTH) height=(BOX_HEIGHT) rx=(if is_last { 17 } else { 6 }) {}
                text x=(WIDTH / 2) y=(top(row) + BOX_HEIGHT / 2) { (truncate_with_ellipsis(state, 18)) title { (state) } }
            }
        }
    }
}

/// Orders the states by a depth-first search from the initial state. Each state comes after all the states that lead to
/// it, except where the workflow has a cycle.
fn in_order(workflow: &Workflow) -> Vec<&String> {
    let is_led_to = |state: &&String| workflow.states.values().flatten().any(|next| next == *state);
    let starts = workflow
        .initial
        .iter()
        .chain(workflow.states.keys().filter(|state| !is_led_to(state)))
        .chain(workflow.states.keys());
    let (mut seen, mut order) = (std::collections::BTreeSet::new(), Vec::new());
    for start in starts {
        let (mut pending, mut finished) = (vec![(start, false)], Vec::new());
        while let Some((state, is_finished)) = pending.pop() {
            if is_finished {
                finished.push(state);
            } else if seen.insert(state) {
                pending.push((state, true));
                pending.extend(workflow.states.get(state).into_iter().flatten().map(|next| (next, false)));
            }
        }
        order.extend(finished.into_iter().rev());
    }
    order
}

/// Returns the SVG path of the arrow between the states in two rows.
fn edge(from: usize, to: usize) -> String {
    let (start, end, reach) =
        (top(from) + BOX_HEIGHT / 2, top(to) + BOX_HEIGHT / 2, (18 + 16 * from.abs_diff(to)).min(LEFT));
    let (right, middle) = (LEFT + BOX_WIDTH, WIDTH / 2);
    match to.checked_sub(from) {
        Some(0) => format!("M{LEFT} {}c-30 -12 -30 26 0 14", start - 7),
        Some(1) => format!("M{middle} {}V{}", top(from) + BOX_HEIGHT, top(to)),
        Some(_) => {
            format!("M{right} {}C{bend} {start} {bend} {end} {right} {}", start + 5, end - 5, bend = right + reach)
        }
        None => format!("M{LEFT} {}C{bend} {start} {bend} {end} {LEFT} {}", start - 5, end + 12, bend = LEFT - reach),
    }
}

fn top(row: usize) -> usize {
    row * ROW_HEIGHT + (ROW_HEIGHT - BOX_HEIGHT) / 2
}
