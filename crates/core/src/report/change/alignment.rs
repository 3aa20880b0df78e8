//! Finds which items two sequences have in common, with a fixed bound on the work.
//!
//! This is Myers's greedy algorithm. It counts its steps, because this crate has no clock with which to set a deadline.

use std::hash::Hash;
use std::ops::Range;

use foldhash::HashMap;

/// The most insertions and removals that are searched for. The search's memory grows with the square of this number.
const MAX_DIFFERENCES: usize = 2000;

/// A place where two sequences differ: the items `old` of the first give way to the items `new` of the second.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Replacement {
    pub old: Range<usize>,
    pub new: Range<usize>,
}

/// The places where two sequences differ, in order.
pub(super) struct Alignment {
    pub replacements: Vec<Replacement>,
    /// Whether the search was given up. One replacement then covers everything from the first difference to the last.
    pub is_coarse: bool,
}

/// Aligns two sequences. The steps that this takes are subtracted from `steps_left`.
pub(super) fn align<T: Eq + Hash>(old: &[T], new: &[T], steps_left: &mut usize) -> Alignment {
    let start = old.iter().zip(new).take_while(|(old, new)| old == new).count();
    let (old, new) = (old.split_at(start).1, new.split_at(start).1);
    let end = old.iter().rev().zip(new.iter().rev()).take_while(|(old, new)| old == new).count();
    let (old, new) = (old.split_at(old.len() - end).0, new.split_at(new.len() - end).0);
    let whole = vec![Replacement { old: 0..old.len(), new: 0..new.len() }];
    let found = match (old, new) {
        ([], []) => Some(Vec::new()),
        ([], _) | (_, []) => Some(whole.clone()),
        _ if old.len().abs_diff(new.len()) > MAX_DIFFERENCES => None,
        _ => {
            // Each item gets a number, so that a step costs the same however long the items are.
            let mut numbers = HashMap::default();
            let [old, new] = [old, new].map(|items| {
                Vec::from_iter(items.iter().map(|item| {
                    let unused = numbers.len();
                    *numbers.entry(item).or_insert(unused)
                }))
            });
            search(&old, &new, steps_left)
        }
    };
    let moved = |range: Range<usize>| range.start + start..range.end + start;
    let is_coarse = found.is_none();
    let replacements = found.unwrap_or(whole).into_iter();
    let replacements = replacements.map(|it| Replacement { old: moved(it.old), new: moved(it.new) }).collect();
    Alignment { replacements, is_coarse }
}

/// `rounds[d][i]` is how far into `old` a path gets with `i` removals and `d - i` insertions.
fn search(old: &[usize], new: &[usize], steps_left: &mut usize) -> Option<Vec<Replacement>> {
    let mut rounds: Vec<Vec<usize>> = Vec::new();
    for differences in 0..=MAX_DIFFERENCES {
        let mut round = Vec::with_capacity(differences + 1);
        for removals in 0..=differences {
            let x = rounds.last().map_or(0, |previous| step_from(previous, removals).0);
            let y = x + differences - 2 * removals;
            let pairs = old.get(x..).unwrap_or_default().iter().zip(new.get(y..).unwrap_or_default());
            let common = pairs.take_while(|(old, new)| old == new).count();
            *steps_left = steps_left.checked_sub(common + 1)?;
            if x + common == old.len() && y + common == new.len() {
                return Some(trace_back(&rounds, removals));
            }
            round.push(x + common);
        }
        rounds.push(round);
    }
    None
}

/// Returns where in `old` the best path with this many removals is after its latest difference, and whether that
/// difference is a removal.
fn step_from(previous: &[usize], removals: usize) -> (usize, bool) {
    let after_removal = removals.checked_sub(1).and_then(|fewer| previous.get(fewer)).map(|x| x + 1);
    match (after_removal, previous.get(removals).copied()) {
        (Some(removed), Some(inserted)) if inserted >= removed => (inserted, false),
        (Some(removed), _) => (removed, true),
        (None, inserted) => (inserted.unwrap_or_default(), false),
    }
}

fn trace_back(rounds: &[Vec<usize>], mut removals: usize) -> Vec<Replacement> {
    let mut replacements: Vec<Replacement> = Vec::new();
    for previous in rounds.iter().rev() {
        let (x, is_removal) = step_from(previous, removals);
        let y = x + previous.len() - 2 * removals;
        let (old, new) = if is_removal { (x - 1..x, y..y) } else { (x..x, y - 1..y) };
        match replacements.last_mut() {
            Some(later) if (later.old.start, later.new.start) == (x, y) => {
                (later.old.start, later.new.start) = (old.start, new.start);
            }
            _ => replacements.push(Replacement { old, new }),
        }
        removals -= usize::from(is_removal);
    }
    replacements.reverse();
    replacements
}
