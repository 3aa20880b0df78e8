//! Finds the characters that differ between a removed line and the line that takes its place.

use std::ops::Range;

use super::alignment::align;

/// The longest stretch, between what two lines share at their ends, that is compared word by word.
const MAX_COMPARED_BYTES: usize = 4096;

/// Returns the byte ranges that differ in each line. If the lines have little in common, no range is returned, because
/// marks all over a line are harder to read than none.
pub(super) fn changed_ranges(old: &str, new: &str, steps_left: &mut usize) -> [Vec<Range<usize>>; 2] {
    let [old_middle, new_middle] = without_shared_ends(old, 0..old.len(), new, 0..new.len());
    let (mut in_old, mut in_new) = (Vec::new(), Vec::new());
    if old_middle.len().max(new_middle.len()) > MAX_COMPARED_BYTES {
        in_old.push(old_middle);
        in_new.push(new_middle);
    } else {
        let (old_words, new_words) = (words(old, old_middle.clone()), words(new, new_middle.clone()));
        let bytes = |words: &[&str], start: usize, range: Range<usize>| {
            let offset = |index| start + words.iter().take(index).map(|word| word.len()).sum::<usize>();
            offset(range.start)..offset(range.end)
        };
        for replaced in align(&old_words, &new_words, steps_left).replacements {
            in_old.push(bytes(&old_words, old_middle.start, replaced.old));
            in_new.push(bytes(&new_words, new_middle.start, replaced.new));
        }
    }
    let changed_bytes = |ranges: &[Range<usize>]| ranges.iter().map(Range::len).sum::<usize>();
    let (shared, shorter) = (old.len() - changed_bytes(&in_old), old.len().min(new.len()));
    if shared * 3 < shorter {
        return Default::default();
    }
    [in_old, in_new].map(|ranges| ranges.into_iter().filter(|range| !range.is_empty()).collect())
}

/// Narrows a range of each text by the characters that they share at their starts and at their ends.
fn without_shared_ends(old: &str, in_old: Range<usize>, new: &str, in_new: Range<usize>) -> [Range<usize>; 2] {
    let (old, new) = (old.get(in_old.clone()).unwrap_or_default(), new.get(in_new.clone()).unwrap_or_default());
    let shared_bytes = |(old, new): (char, char)| (old == new).then(|| old.len_utf8());
    let start: usize = old.chars().zip(new.chars()).map_while(shared_bytes).sum();
    let (old, new) = (old.split_at(start).1, new.split_at(start).1);
    let end: usize = old.chars().rev().zip(new.chars().rev()).map_while(shared_bytes).sum();
    [in_old, in_new].map(|range| range.start + start..range.end - end)
}

/// Splits a part of a line into runs of letters and digits, and single other characters.
fn words(line: &str, range: Range<usize>) -> Vec<&str> {
    let (mut rest, mut words) = (line.get(range).unwrap_or_default(), Vec::new());
    while let Some(first) = rest.chars().next() {
        let length = rest.find(|next: char| !next.is_alphanumeric()).unwrap_or(rest.len()).max(first.len_utf8());
        let (word, after) = rest.split_at(length);
        words.push(word);
        rest = after;
    }
    words
}
