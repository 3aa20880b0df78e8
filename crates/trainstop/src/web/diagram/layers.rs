//! This module lays a workflow out in layers, from the top down, and narrow enough for a phone.
//!
//! Each state is below the states that lead to it. A move that closes a cycle is laid out in reverse, and points up. A
//! move that spans several layers gets a lane in each layer that it passes, so no arrow crosses a state. Each arrow has
//! its own point on a state's edge, so no two arrows merge. All lengths are in CSS pixels.

use std::collections::{BTreeMap, BTreeSet};

use trainstop_core::policy::Workflow;

pub const LINE_HEIGHT: usize = 16;
/// The width of one character of the monospaced font, rounded up, in tenths of a pixel.
const COLUMN_TENTHS: usize = 73;
/// The most characters in a line of a name, for a state that has its layer to itself and for one that shares it.
const COLUMNS_ALONE: usize = 24;
const COLUMNS_SHARED: usize = 14;
const MAX_STATES_PER_LAYER: usize = 2;
const PADDING: usize = 9;
const MIN_BOX_WIDTH: usize = 72;
const MIN_ARROW_SPACING: usize = 12;
const LOOP_WIDTH: usize = 20;
const SLOT_GAP: usize = 14;
const LAYER_GAP: usize = 44;
/// The length of the straight part at each end of an arrow, which keeps its tip square to the state.
const STUB: usize = 7;
const MARGIN: usize = 3;
const SWEEPS: usize = 4;

pub struct WorkflowDrawing<'a> {
    pub width: usize,
    pub height: usize,
    pub boxes: Vec<StateBox<'a>>,
    pub arrows: Vec<MoveArrow>,
}

pub struct StateBox<'a> {
    pub name: &'a str,
    pub lines: Vec<String>,
    pub x: usize,
    pub y: usize,
    pub width: usize,
    pub height: usize,
}

pub struct MoveArrow {
    /// The SVG path, which always runs downwards.
    pub path: String,
    /// Whether the move leads from the path's end to its start.
    pub is_back: bool,
}

/// A place in a layer, which holds either a state or the lane of one arrow.
#[derive(Default)]
struct LayerSlot<'a> {
    /// The slot's number. A state's is its position in [`in_order`], and the lanes' numbers follow.
    number: usize,
    state: Option<&'a str>,
    lines: Vec<String>,
    has_loop: bool,
    x: usize,
    width: usize,
}

/// The slots that one move passes through, from the top down.
struct MoveRoute {
    slots: Vec<usize>,
    is_back: bool,
}

type Layers<'a> = Vec<Vec<LayerSlot<'a>>>;

pub fn lay_out(workflow: &Workflow) -> WorkflowDrawing<'_> {
    let (mut layers, routes) = assign_layers(workflow);
    for layer in &mut layers {
        size_boxes(layer, &routes);
    }
    let width = 2 * MARGIN + layers.iter().map(|layer| width_of(layer)).max().unwrap_or_default();
    for layer in &mut layers {
        centre(layer, width);
    }
    for sweep in 0..=SWEEPS {
        reduce_crossings(&mut layers, &routes, width, sweep % 2 == 0);
    }

    let (mut places, mut boxes, mut arrows, mut y) = (BTreeMap::new(), Vec::new(), Vec::new(), MARGIN);
    for layer in &layers {
        let height = 2 * PADDING + LINE_HEIGHT * layer.iter().map(|slot| slot.lines.len()).max().unwrap_or(1);
        for slot @ &LayerSlot { x, width, .. } in layer {
            places.insert(slot.number, (slot, y, y + height));
            boxes.extend(slot.state.map(|name| StateBox { name, lines: slot.lines.clone(), x, y, width, height }));
            if slot.has_loop {
                let path = format!("M{} {}h6c16 0 16 16 2 16h-8", x + width, y + height / 2 - 8);
                arrows.push(MoveArrow { path, is_back: false });
            }
        }
        y += height + LAYER_GAP;
    }
    arrows.extend(routes.iter().filter_map(|route| arrow(route, &routes, &places)));
    WorkflowDrawing { width, height: (y + MARGIN).saturating_sub(LAYER_GAP), boxes, arrows }
}

/// Orders the states by a depth-first search from the initial state. Each state comes after all the states that lead to
/// it, except where the workflow has a cycle.
pub fn in_order(workflow: &Workflow) -> Vec<&String> {
    let led_to = BTreeSet::from_iter(workflow.states.values().flatten());
    let sources = workflow.states.keys().filter(|state| !led_to.contains(state));
    let (mut seen, mut finished) = (BTreeSet::new(), Vec::new());
    for start in workflow.initial.iter().chain(sources).chain(workflow.states.keys()) {
        let mut pending = vec![(start, false)];
        while let Some((state, is_finished)) = pending.pop() {
            if is_finished {
                finished.push(state);
            } else if seen.insert(state) {
                pending.push((state, true));
                // The first move is followed first, because people list the usual way forward first.
                pending.extend(workflow.states.get(state).into_iter().flatten().rev().map(|next| (next, false)));
            }
        }
    }
    finished.reverse();
    finished
}

/// Puts each state in the highest layer that is below its predecessors and has room, and adds the lanes.
fn assign_layers(workflow: &Workflow) -> (Layers<'_>, Vec<MoveRoute>) {
    let order = in_order(workflow);
    let number_of = |state: &String| order.iter().position(|other| *other == state);
    let moves = workflow.states.iter().flat_map(|(from, next)| next.iter().map(move |to| (from, to)));
    let moves = BTreeSet::from_iter(moves.filter_map(|(from, to)| number_of(from).zip(number_of(to))));

    let (mut layers, mut depths): (Layers<'_>, Vec<usize>) = (Vec::new(), Vec::new());
    for (number, state) in order.iter().enumerate() {
        let is_linked = |earlier| moves.contains(&(earlier, number)) || moves.contains(&(number, earlier));
        let above = depths.iter().enumerate().filter(|(earlier, _)| is_linked(*earlier));
        let mut depth = above.map(|(_, depth)| depth + 1).max().unwrap_or(0);
        while layers.get(depth).is_some_and(|layer| layer.len() >= MAX_STATES_PER_LAYER) {
            depth += 1;
        }
        let has_loop = moves.contains(&(number, number));
        let slot = LayerSlot { number, state: Some(state.as_str()), has_loop, ..LayerSlot::default() };
        match layers.get_mut(depth) {
            Some(layer) => layer.push(slot),
            None => layers.push(vec![slot]),
        }
        depths.push(depth);
    }

    let (mut routes, mut number) = (Vec::new(), order.len());
    let depth_of = |state: usize| depths.get(state).copied().unwrap_or_default();
    for &(from, to) in moves.iter().filter(|(from, to)| from != to) {
        let (upper, lower, is_back) = (from.min(to), from.max(to), to < from);
        let mut slots = vec![upper];
        for layer in layers.iter_mut().take(depth_of(lower)).skip(depth_of(upper) + 1) {
            layer.insert(if is_back { 0 } else { layer.len() }, LayerSlot { number, ..LayerSlot::default() });
            slots.push(number);
            number += 1;
        }
        slots.push(lower);
        routes.push(MoveRoute { slots, is_back });
    }
    (layers, routes)
}

/// Makes each box wide enough for its name, and for the arrows that meet it.
fn size_boxes(layer: &mut [LayerSlot<'_>], routes: &[MoveRoute]) {
    let is_shared = layer.iter().filter(|slot| slot.state.is_some()).count() > 1;
    for slot in layer {
        let Some(name) = slot.state else { continue };
        slot.lines = wrap(name, if is_shared { COLUMNS_SHARED } else { COLUMNS_ALONE });
        let text = slot.lines.iter().map(|line| columns(line) * COLUMN_TENTHS / 10).max().unwrap_or_default();
        let arrows = neighbours(routes, slot.number, true).count().max(neighbours(routes, slot.number, false).count());
        slot.width = (text + 2 * PADDING).max((arrows + 1) * MIN_ARROW_SPACING).max(MIN_BOX_WIDTH);
    }
}

/// Breaks a name into lines, after a separator where that is possible. No character is lost.
fn wrap(name: &str, max_columns: usize) -> Vec<String> {
    let (mut lines, mut line) = (Vec::new(), String::new());
    for word in name.split_inclusive([' ', '_', '-', '.', '/']) {
        if !line.is_empty() && columns(&line) + columns(word) > max_columns {
            lines.push(std::mem::take(&mut line));
        }
        for character in word.chars() {
            if columns(&line) >= max_columns {
                lines.push(std::mem::take(&mut line));
            }
            line.push(character);
        }
    }
    lines.push(line);
    lines
}

/// Estimates a text's width in characters. From U+1100 on, a character may be twice as wide as a Latin letter.
fn columns(text: &str) -> usize {
    text.chars().map(|character| if character < '\u{1100}' { 1 } else { 2 }).sum()
}

fn width_of(layer: &[LayerSlot<'_>]) -> usize {
    layer.iter().map(LayerSlot::pitch).sum::<usize>().saturating_sub(SLOT_GAP)
}

fn centre(layer: &mut [LayerSlot<'_>], width: usize) {
    let mut x = (width - width_of(layer)) / 2;
    for slot in layer {
        slot.x = x;
        x += slot.pitch();
    }
}

/// Sorts each layer in turn by the mean position of its slots' neighbours in the layer before.
fn reduce_crossings(layers: &mut Layers<'_>, routes: &[MoveRoute], width: usize, is_downwards: bool) {
    let mut in_turn = Vec::from_iter(layers.iter_mut());
    if !is_downwards {
        in_turn.reverse();
    }
    let mut middles = BTreeMap::new();
    for layer in in_turn {
        layer.sort_by_cached_key(|slot| {
            let linked = neighbours(routes, slot.number, is_downwards).filter_map(|(other, _)| middles.get(&other));
            let linked: Vec<usize> = linked.copied().collect();
            linked.iter().sum::<usize>().checked_div(linked.len()).unwrap_or(slot.middle())
        });
        centre(layer, width);
        middles.extend(layer.iter().map(|slot| (slot.number, slot.middle())));
    }
}

/// Lists the slots that arrows link to this one in the layer above it or below it, each with the arrow's route.
fn neighbours(routes: &[MoveRoute], slot: usize, is_above: bool) -> impl Iterator<Item = (usize, &MoveRoute)> {
    routes.iter().filter_map(move |route| {
        let position = route.slots.iter().position(|other| *other == slot)?;
        let next = if is_above { position.checked_sub(1)? } else { position + 1 };
        Some((*route.slots.get(next)?, route))
    })
}

/// Draws one route. `places` holds each slot by its number, with the heights of its top and bottom edges.
fn arrow(
    route: &MoveRoute,
    routes: &[MoveRoute],
    places: &BTreeMap<usize, (&LayerSlot<'_>, usize, usize)>,
) -> Option<MoveArrow> {
    // The arrows on one edge of a slot are spread along it, in the order of the slots at their other ends.
    let meeting_point = |slot: &LayerSlot<'_>, is_above| {
        let mut all = Vec::from_iter(neighbours(routes, slot.number, is_above));
        all.sort_by_key(|(other, route)| (places.get(other).map(|(other, ..)| other.middle()), !route.is_back));
        let rank = all.iter().position(|(_, other)| std::ptr::eq(*other, route))?;
        Some(slot.x + slot.width * (rank + 1) / (all.len() + 1))
    };
    let mut path = String::new();
    for (upper, lower) in route.slots.iter().zip(route.slots.iter().skip(1)) {
        let (&(upper, _, start), &(lower, end, _)) = (places.get(upper)?, places.get(lower)?);
        let (from, to, bend) = (meeting_point(upper, false)?, meeting_point(lower, true)?, start.midpoint(end));
        let command = if path.is_empty() { 'M' } else { 'L' };
        path += &format!("{command}{from} {start}v{STUB}C{from} {bend} {to} {bend} {to} {}V{end}", end - STUB);
    }
    Some(MoveArrow { path, is_back: route.is_back })
}

impl LayerSlot<'_> {
    fn middle(&self) -> usize {
        self.x + self.width / 2
    }

    /// Returns the distance from the slot's left edge to that of the next slot.
    fn pitch(&self) -> usize {
        self.width + usize::from(self.has_loop) * LOOP_WIDTH + SLOT_GAP
    }
}
