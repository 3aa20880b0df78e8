//! Parses one GraphQL document, and finds the top-level fields of its operations.

use std::collections::{BTreeSet, HashMap};
use std::panic::catch_unwind;

use apollo_parser::Parser;
use apollo_parser::cst::{Definition, Name, Selection, SelectionSet};

use super::GraphQlOperations;

/// The deepest nesting of selections, values and types in a document.
const MAX_NESTING: usize = 64;
/// The largest number of tokens in a document. White space and commas count as tokens.
const MAX_TOKENS: usize = 50_000;

/// The bodies of a document's fragments, by name. A name that is defined twice has both bodies.
type FragmentBodies = HashMap<String, Vec<SelectionSet>>;

/// Adds the top-level fields of `document` to `operations`, or marks them as incomplete.
pub(super) fn add_fields(document: &str, operations: &mut GraphQlOperations) {
    // The parser makes assertions about its own state. If one fails, the document counts as one that does not parse.
    let Ok(found) = catch_unwind(|| parse(document)) else {
        operations.is_incomplete = true;
        return;
    };
    operations.is_incomplete |= found.is_incomplete || may_hide_an_operation(document);
    operations.queries.extend(found.queries);
    operations.mutations.extend(found.mutations);
}

fn parse(document: &str) -> GraphQlOperations {
    let tree = Parser::new(document).recursion_limit(MAX_NESTING).token_limit(MAX_TOKENS).parse();
    let mut is_incomplete = tree.errors().next().is_some();
    let mut queries = Vec::new();
    let mut mutations = Vec::new();
    let mut fragments = FragmentBodies::new();
    for definition in tree.document().definitions() {
        match definition {
            Definition::OperationDefinition(operation) => match operation.operation_type() {
                None => queries.extend(operation.selection_set()),
                Some(kind) if kind.query_token().is_some() => queries.extend(operation.selection_set()),
                Some(kind) if kind.mutation_token().is_some() => mutations.extend(operation.selection_set()),
                Some(_) => is_incomplete = true,
            },
            Definition::FragmentDefinition(fragment) => {
                let name = text_of(fragment.fragment_name().and_then(|name| name.name())).unwrap_or_default();
                fragments.entry(name).or_default().extend(fragment.selection_set());
            }
            _ => is_incomplete = true,
        }
    }
    let has_mutation = !mutations.is_empty();
    let queries = top_level_fields(queries, fragments.clone(), &mut is_incomplete);
    let mutations = top_level_fields(mutations, fragments, &mut is_incomplete);
    // An operation can end up with no field if its fragments only spread each other.
    is_incomplete |= mutations.is_empty() && (has_mutation || queries.is_empty());
    GraphQlOperations { queries, mutations, is_incomplete }
}

/// Returns the names of the fields that `selections` select directly or through fragments. Each fragment is followed
/// once, so a cycle ends.
fn top_level_fields(
    mut selections: Vec<SelectionSet>,
    mut fragments: FragmentBodies,
    is_incomplete: &mut bool,
) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    while let Some(set) = selections.pop() {
        for selection in set.selections() {
            match selection {
                Selection::Field(field) => names.extend(text_of(field.name())),
                Selection::InlineFragment(fragment) => selections.extend(fragment.selection_set()),
                Selection::FragmentSpread(spread) => {
                    let name = text_of(spread.fragment_name().and_then(|name| name.name()));
                    match name.and_then(|name| fragments.get_mut(&name)) {
                        Some(bodies) => selections.append(bodies),
                        None => *is_incomplete = true,
                    }
                }
            }
        }
    }
    names
}

fn text_of(name: Option<Name>) -> Option<String> {
    Some(name?.ident_token()?.text().to_owned())
}

/// Returns whether another parser could find an operation in what this one takes for a string or a comment. Older
/// parsers have no block strings, and parsers differ in which characters end a comment. A document is in doubt if it
/// has one of those, and also names an operation more often than at its start.
fn may_hide_an_operation(document: &str) -> bool {
    let is_odd =
        |next: char| next.is_control() && !matches!(next, '\n' | '\t') || matches!(next, '\u{2028}' | '\u{2029}');
    if !document.contains("\"\"\"") && !document.replace("\r\n", "\n").contains(is_odd) {
        return false;
    }
    let lower_case = document.trim_start().to_ascii_lowercase();
    let rest = lower_case.strip_prefix("mutation").unwrap_or(&lower_case);
    let mut words = rest.split(|next: char| !next.is_ascii_alphabetic());
    words.any(|word| ["mutation", "subscription"].contains(&word))
}
