//! Decides whether a server could route a request to the endpoint that a tool's `request` describes.
//!
//! The fit is loose on purpose. A request that reaches the tool's endpoint by another spelling must still meet the
//! tool's checks, and not those of the upstream's general tools.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{HttpMethod, RequestTemplate};
use crate::policy::template::inverse::text_between;
use crate::policy::{Policy, Route, Template, Tool};
use crate::values::url_path::{decode, fold_case, without_format};

/// One segment of an endpoint's path.
struct SegmentPattern {
    /// The literal text around the segment's placeholders, decoded and in lower case.
    pieces: Vec<String>,
    /// True if a placeholder can hold slashes, so that the pattern can stand for several segments.
    spans_segments: bool,
}

impl Policy {
    /// Returns the HTTP tools of an upstream, in no particular order.
    pub(crate) fn http_tools_of(&self, upstream: &str) -> impl Iterator<Item = (&Arc<Tool>, &RequestTemplate)> {
        self.tools.values().filter_map(move |tool| match &tool.route {
            Route::Http(template) if tool.upstream == upstream => Some((tool, template)),
            _ => None,
        })
    }
}

impl RequestTemplate {
    /// Returns whether the endpoint's whole path is the literal `path`, which has no slash at its end. `base_path` is the
    /// path of the upstream's `base_url`.
    pub(crate) fn has_path(&self, base_path: &str, path: &str) -> bool {
        [base_path.trim_end_matches('/'), self.path_outline().trim_end_matches('/')].concat().eq_ignore_ascii_case(path)
    }

    /// Returns whether a server would give a request with this method to the endpoint. Servers answer HEAD with their
    /// handler for GET.
    pub(crate) fn takes_method(&self, method: &str) -> bool {
        method == self.method.as_str() || method == "HEAD" && self.method == HttpMethod::Get
    }

    /// Returns whether any of the `readings` of a request's whole path is the endpoint's. `base_path` is the path of the
    /// upstream's `base_url`. `holds_slashes` says whether the argument at a dotted path can span several segments.
    pub(crate) fn takes_path(
        &self,
        base_path: &str,
        readings: &[Vec<String>],
        holds_slashes: impl Fn(&str) -> bool,
    ) -> bool {
        // An upstream can have hundreds of tools. This test allocates nothing, and rules out nearly all of them.
        let is_plain = |word: &&str| word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let starts_a_segment = |word: &str| {
            let mut starts = readings.iter().flatten().filter_map(|segment| segment.get(..word.len()));
            starts.any(|start| start.eq_ignore_ascii_case(word))
        };
        if !self.segments.iter().filter_map(Template::literal_text).filter(is_plain).all(starts_a_segment) {
            return false;
        }

        let literal = |text: &str| SegmentPattern { pieces: vec![normalize(text)], spans_segments: false };
        let of_template = |template: &Template| SegmentPattern {
            pieces: template.literal_pieces(normalize),
            spans_segments: template.argument_paths().any(&holds_slashes),
        };
        let mut patterns = Vec::new();
        for pattern in base_path.split('/').map(literal).chain(self.segments.iter().map(of_template)) {
            match pattern.pieces.as_slice() {
                // The policy may have written a slash as `%2F`, and a request need not.
                [text] => patterns.extend(text.split('/').filter(|name| !name.is_empty()).map(literal)),
                _ => patterns.push(pattern),
            }
        }
        readings.iter().any(|reading| fits(&patterns, reading))
    }

    /// Measures how literal the endpoint's path is: first by its segments that have no placeholder, and then by those
    /// that have some literal text. Servers prefer the more literal of two routes.
    pub(crate) fn literalness(&self, base_path: &str) -> (usize, usize) {
        let of_base = base_path.split('/').filter(|name| !name.is_empty()).count();
        let has_text = |template: &&Template| template.literal_pieces(normalize).iter().any(|piece| !piece.is_empty());
        let with_text = Vec::from_iter(self.segments.iter().filter(has_text));
        (of_base + with_text.iter().filter(|template| template.is_literal()).count(), of_base + with_text.len())
    }

    /// Returns the endpoint's path for a message, such as `/issues/{id}/comments`.
    pub(crate) fn path_outline(&self) -> String {
        self.segments.iter().map(|template| format!("/{}", template.outline())).collect()
    }
}

impl SegmentPattern {
    fn matches(&self, segment: &str) -> bool {
        text_between(&self.pieces, segment).is_some()
    }

    fn could_start_span(&self, segment: &str) -> bool {
        self.spans_segments && self.pieces.first().is_some_and(|piece| segment.starts_with(piece.as_str()))
    }

    fn could_end_span(&self, segment: &str) -> bool {
        self.pieces.last().is_some_and(|piece| segment.ends_with(piece.as_str()))
    }
}

/// Returns whether the patterns, in order, stand for all of `segments`. It takes one pass over them for each pattern.
fn fits(patterns: &[SegmentPattern], segments: &[String]) -> bool {
    // These are the numbers of segments that the patterns so far could stand for.
    let mut counts = BTreeSet::from([0]);
    for pattern in patterns {
        let Some(least) = counts.first().copied() else { return false };
        let mut next_counts = BTreeSet::new();
        let mut is_in_span = false;
        for (index, segment) in segments.iter().enumerate().skip(least) {
            let could_start = counts.contains(&index);
            let stem = without_format(segment).filter(|_| index + 1 == segments.len());
            let could_end =
                |name: &str| could_start && pattern.matches(name) || is_in_span && pattern.could_end_span(name);
            if could_end(segment) || stem.is_some_and(could_end) {
                next_counts.insert(index + 1);
            }
            is_in_span |= could_start && pattern.could_start_span(segment);
        }
        counts = next_counts;
    }
    counts.contains(&segments.len())
}

fn normalize(literal: &str) -> String {
    fold_case(&decode(literal))
}
