//! `trainstop demo`, a newcomer's first command.

use crate::rig::*;

#[test]
fn the_demo_plays_through_without_a_terminal_and_sends_one_message() {
    let story = Gate::without_policy().cli(&["demo"]).succeeds().stdout;
    let verdicts = Vec::from_iter(story.lines().filter(|line| line.contains("gate: ")));
    assert!(verdicts.iter().any(|line| line.contains("blocked (action_changed)") && line.ends_with(": 0")), "{story}");
    assert!(verdicts.last().is_some_and(|line| line.contains("replayed") && line.ends_with(": 1")), "{story}");
}
