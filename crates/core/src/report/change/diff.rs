//! Compares two texts for a reviewer: line by line, and within a changed line character by character.
//!
//! Both the work and the size of the result are bounded. A diff says so if it leaves out anything that changes.

use std::ops::Range;

use super::alignment::align;
use super::spans::changed_ranges;
use crate::report::traffic_view::counted;

/// The number of unchanged lines that are shown on each side of a change.
const CONTEXT_LINES: usize = 2;
/// The number of unchanged characters that are shown on each side of a change in a very long line.
const CONTEXT_CHARS: usize = 120;
/// The most removed lines in a row that are shown, so that they cannot crowd out the lines that take their place.
const MAX_REMOVED_IN_A_ROW: usize = 200;
const MAX_ROWS: usize = 1200;
const MAX_SHOWN_BYTES: usize = 96 << 10;
const MAX_SPAN_BYTES: usize = 8 << 10;
const MAX_STEPS: usize = 8_000_000;

/// The differences between texts, ready to be shown.
#[derive(Debug)]
pub struct TextDiff {
    pub rows: Vec<DiffRow>,
    pub removed_lines: usize,
    pub added_lines: usize,
    /// Whether the rows leave out something that changes.
    pub is_cut: bool,
    /// Whether the rows leave out text that does not change, other than a whole file's lines that are far from a change.
    pub omits_unchanged: bool,
    /// Whether the texts were too different to compare, so that some lines shown as changed may be the same.
    pub is_coarse: bool,
    /// Whether the texts are the same apart from their white space and line ends.
    pub is_white_space_only: bool,
    shown_bytes: usize,
    steps_left: usize,
}

#[derive(Debug, PartialEq)]
pub enum DiffRow {
    Line(DiffLine),
    /// A break between lines that do not follow each other, with words that say what lies between them.
    Gap(String),
}

#[derive(Debug, PartialEq)]
pub struct DiffLine {
    pub change: LineChange,
    /// The number of a removed line in the old text, or of any other line in the new text, if it is known.
    pub number: Option<usize>,
    /// The line's text, without its line end.
    pub spans: Vec<DiffSpan>,
    /// Words for the line's end, such as `CRLF`, if that is part of the change.
    pub ending: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LineChange {
    Kept,
    Removed,
    Added,
}

#[derive(Debug, PartialEq)]
pub enum DiffSpan {
    Plain(String),
    /// The characters that differ from the line's counterpart.
    Changed(String),
    /// This many characters are left out.
    Omitted(usize),
}

impl Default for TextDiff {
    fn default() -> Self {
        Self {
            rows: Vec::new(),
            removed_lines: 0,
            added_lines: 0,
            is_cut: false,
            omits_unchanged: false,
            is_coarse: false,
            is_white_space_only: true,
            shown_bytes: 0,
            steps_left: MAX_STEPS,
        }
    }
}

impl TextDiff {
    /// Compares two whole texts.
    pub fn of(old: &str, new: &str) -> Self {
        let mut diff = Self::default();
        diff.append(old, new, true);
        diff
    }

    /// Adds the differences between two more texts. Unless they are whole files, their lines get no numbers, and none
    /// of their unchanged lines is left out.
    pub(super) fn append(&mut self, old: &str, new: &str, are_whole: bool) {
        let solid = |text| str::bytes(text).filter(|byte| !byte.is_ascii_whitespace());
        self.is_white_space_only &= solid(old).eq(solid(new));
        let endings = LineEndings::of(old, new);
        let [old, new] = [old, new].map(|text| Vec::from_iter(text.split_inclusive('\n')));
        let alignment = align(&old, &new, &mut self.steps_left);
        self.is_coarse |= alignment.is_coarse;
        let number = |index: usize| are_whole.then_some(index + 1);
        let mut next = 0;
        for replaced in alignment.replacements {
            self.push_kept(&new, next..replaced.new.start, are_whole);
            next = replaced.new.end;
            let removed = old.get(replaced.old.clone()).unwrap_or_default();
            let added = new.get(replaced.new.clone()).unwrap_or_default();
            self.removed_lines += removed.len();
            self.added_lines += added.len();
            let pair_count = if self.is_full() { 0 } else { MAX_REMOVED_IN_A_ROW };
            let pairs = removed.iter().zip(added).take(pair_count);
            let marks = Vec::from_iter(
                pairs.map(|(old, new)| changed_ranges(text_of(old), text_of(new), &mut self.steps_left)),
            );
            for (index, line) in removed.iter().enumerate().take(MAX_REMOVED_IN_A_ROW) {
                let marks = marks.get(index).map_or(&[][..], |[old, _]| old);
                self.push_line(
                    LineChange::Removed,
                    number(replaced.old.start + index),
                    line,
                    marks,
                    endings.of_line(line),
                );
            }
            if removed.len() > MAX_REMOVED_IN_A_ROW {
                self.is_cut = true;
                self.push_gap(counted((removed.len() - MAX_REMOVED_IN_A_ROW) as u64, "more removed line"));
            }
            for (index, line) in added.iter().enumerate().take(MAX_ROWS + 1) {
                let marks = marks.get(index).map_or(&[][..], |[_, new]| new);
                self.push_line(
                    LineChange::Added,
                    number(replaced.new.start + index),
                    line,
                    marks,
                    endings.of_line(line),
                );
            }
        }
        self.push_kept(&new, next..new.len(), are_whole);
    }

    pub(super) fn push_gap(&mut self, words: String) {
        if !self.is_full() {
            self.rows.push(DiffRow::Gap(words));
        }
    }

    pub fn is_unchanged(&self) -> bool {
        self.removed_lines + self.added_lines == 0
    }

    /// Returns the sentences that a reviewer needs in order to read the rows correctly.
    pub fn remarks(&self) -> impl Iterator<Item = &'static str> {
        let remarks = [
            (self.is_coarse, "The texts differ too much to compare, so some lines marked as changed may be the same."),
            (self.is_white_space_only && !self.is_unchanged(), "Only white space or line ends change."),
        ];
        remarks.into_iter().filter_map(|(applies, remark)| applies.then_some(remark))
    }

    fn is_full(&self) -> bool {
        self.rows.len() >= MAX_ROWS || self.shown_bytes >= MAX_SHOWN_BYTES
    }

    /// Adds unchanged lines. Those of a whole file are left out unless they are near a change.
    fn push_kept(&mut self, lines: &[&str], kept: Range<usize>, are_whole: bool) {
        let head = if kept.start == 0 && self.is_unchanged() { 0 } else { CONTEXT_LINES };
        let tail = if kept.end == lines.len() { 0 } else { CONTEXT_LINES };
        let skipped = if are_whole && kept.len() > head + tail + 1 { kept.len() - head - tail } else { 0 };
        let gap_start = if skipped == 0 { kept.end } else { kept.start + head };
        for index in (kept.start..gap_start).chain(gap_start + skipped..kept.end).take(MAX_ROWS + 1) {
            if skipped > 0 && head > 0 && index == gap_start + skipped {
                self.push_gap(counted(skipped as u64, "unchanged line"));
            }
            let line = lines.get(index).unwrap_or(&"");
            self.push_line(LineChange::Kept, are_whole.then_some(index + 1), line, &[], None);
        }
    }

    fn push_line(
        &mut self,
        change: LineChange,
        number: Option<usize>,
        line: &str,
        marks: &[Range<usize>],
        ending: Option<&'static str>,
    ) {
        if self.is_full() {
            self.is_cut |= change != LineChange::Kept;
            self.omits_unchanged |= change == LineChange::Kept;
            return;
        }
        let (text, mut spans, mut next) = (text_of(line), Vec::new(), 0);
        let part = |range: Range<usize>| text.get(range).unwrap_or_default();
        for mark in marks {
            self.push_unchanged(&mut spans, part(next..mark.start));
            self.push_changed(&mut spans, part(mark.clone()), DiffSpan::Changed);
            next = mark.end;
        }
        if marks.is_empty() && change != LineChange::Kept {
            self.push_changed(&mut spans, text, DiffSpan::Plain);
        } else {
            self.push_unchanged(&mut spans, part(next..text.len()));
        }
        self.rows.push(DiffRow::Line(DiffLine { change, number, spans, ending }));
    }

    fn push_changed(&mut self, spans: &mut Vec<DiffSpan>, text: &str, span: fn(String) -> DiffSpan) {
        let (shown, rest) = text.split_at(text.floor_char_boundary(MAX_SPAN_BYTES));
        self.shown_bytes += shown.len();
        self.is_cut |= !rest.is_empty();
        spans.extend((!shown.is_empty()).then(|| span(shown.to_owned())));
        spans.extend((!rest.is_empty()).then(|| DiffSpan::Omitted(rest.chars().count())));
    }

    fn push_unchanged(&mut self, spans: &mut Vec<DiffSpan>, text: &str) {
        let length = text.chars().count();
        self.shown_bytes += text.len().min(3 * CONTEXT_CHARS);
        if length > 3 * CONTEXT_CHARS {
            self.omits_unchanged = true;
            spans.push(DiffSpan::Plain(text.chars().take(CONTEXT_CHARS).collect()));
            spans.push(DiffSpan::Omitted(length - 2 * CONTEXT_CHARS));
            spans.push(DiffSpan::Plain(text.chars().skip(length - CONTEXT_CHARS).collect()));
        } else if length > 0 {
            spans.push(DiffSpan::Plain(text.to_owned()));
        }
    }
}

/// Says which line ends a reviewer must be shown, because they are not the same throughout both texts.
struct LineEndings {
    are_mixed: bool,
    last_differs: bool,
}

impl LineEndings {
    fn of(old: &str, new: &str) -> Self {
        let count = |ending: &str| -> usize {
            [old, new].iter().map(|text| memchr::memmem::find_iter(text.as_bytes(), ending).count()).sum()
        };
        let with_return = count("\r\n");
        Self {
            are_mixed: with_return > 0 && with_return < count("\n"),
            last_differs: !old.is_empty() && !new.is_empty() && old.ends_with('\n') != new.ends_with('\n'),
        }
    }

    fn of_line(&self, line: &str) -> Option<&'static str> {
        if line.ends_with('\n') {
            self.are_mixed.then_some(if line.ends_with("\r\n") { "CRLF" } else { "LF" })
        } else {
            self.last_differs.then_some("no line break")
        }
    }
}

fn text_of(line: &str) -> &str {
    line.strip_suffix("\r\n").or(line.strip_suffix('\n')).unwrap_or(line)
}
