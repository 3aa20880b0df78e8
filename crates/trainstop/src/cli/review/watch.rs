//! `trainstop inbox --watch` shows each question's card as it arrives, and decides it with one key.
//!
//! One card is open at a time, and a new arrival never takes its place. A vote names the fingerprint of the card that
//! was shown.

use std::collections::HashSet;
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};

use super::keyboard::{Keyboard, QUIT};
use crate::cli::{card, remembered};
use crate::console::client::{GateClient, GateRefusal, items_at, text_at};
use crate::console::terminal::{inline, print_stdout};

const POLL_INTERVAL: Duration = Duration::from_millis(300);
/// For this long after a card appears, keys are ignored. Such a key was meant for an earlier card or another window.
const SETTLING_TIME: Duration = Duration::from_millis(700);
/// The keys that approve and remember, each with the term that it chooses.
const REMEMBERING_KEYS: [(char, &str); 2] = [('r', "run"), ('l', "days")];
/// The most pages of the inbox that are searched for a card that has not been shown.
const MAX_PAGES: usize = 20;
const WAITING: &str = "Waiting for a question. Press q to quit.";

/// What to do after a card.
enum AfterCard {
    Next,
    Quit,
}

struct InboxWatch<'a> {
    gate: &'a GateClient,
    keyboard: Keyboard,
    /// The ids of the actions that have been shown and still wait, because they were skipped or need another vote.
    passed: HashSet<String>,
}

pub async fn run(gate: &GateClient) -> Result<()> {
    let mut watch = InboxWatch { gate, keyboard: Keyboard::open()?, passed: HashSet::new() };
    let mut last_said = String::new();
    loop {
        let said = match watch.next_question().await {
            Ok(Some(action)) => match watch.review(&action).await? {
                AfterCard::Quit => return Ok(()),
                AfterCard::Next => {
                    last_said.clear();
                    continue;
                }
            },
            Ok(None) => WAITING.to_owned(),
            Err(error) if error.is::<GateRefusal>() => return Err(error),
            Err(_) => "The gate is not answering. Waiting for it to start. Press q to quit.".to_owned(),
        };
        if said != last_said {
            print_stdout(&said)?;
            last_said = said;
        }
        if watch.keyboard.next_key(POLL_INTERVAL)? == Some(QUIT) {
            return Ok(());
        }
    }
}

impl InboxWatch<'_> {
    /// Returns the oldest action that waits and has not been shown.
    async fn next_question(&mut self) -> Result<Option<Value>> {
        let (mut ids, mut cursor) = (Vec::new(), Some(String::new()));
        for _ in 0..MAX_PAGES {
            let Some(from) = cursor else { break };
            let page = self.gate.get(&format!("/v1/actions?status=waiting_approval&cursor={from}")).await?;
            ids.extend(items_at(&page, "/items").iter().map(|action| text_at(action, "/id").to_owned()));
            cursor = page.get("next_cursor").and_then(Value::as_str).map(str::to_owned);
        }
        self.passed.retain(|id| ids.contains(id));
        let Some(id) = ids.into_iter().rfind(|id| !self.passed.contains(id)) else { return Ok(None) };
        let action = self.gate.get(&format!("/v1/actions/{id}")).await?;
        self.passed.insert(id);
        Ok(Some(action).filter(is_waiting))
    }

    async fn review(&self, action: &Value) -> Result<AfterCard> {
        std::io::stdout().write_all(b"\x07")?;
        print_stdout(&format!("\n{}\n{}\n", "─".repeat(60), card::render(action)))?;
        let shown_at = Instant::now();
        while shown_at.elapsed() < SETTLING_TIME {
            if self.keyboard.next_key(SETTLING_TIME.saturating_sub(shown_at.elapsed()))? == Some(QUIT) {
                return Ok(AfterCard::Quit);
            }
        }
        self.keyboard.discard_typed()?;
        print_stdout(&format_keys(action))?;

        let (path, mut note) = (format!("/v1/actions/{}", text_at(action, "/id")), None);
        let outcome = loop {
            let key = self.keyboard.next_key(POLL_INTERVAL)?;
            let term = REMEMBERING_KEYS.iter().find(|(own, _)| key == Some(*own)).map(|(_, term)| *term);
            let term = term.filter(|term| remembered::offered_term(action, term).is_some());
            let decision = match key {
                Some(QUIT) => return Ok(AfterCard::Quit),
                Some('s') => break "Skipped. It still waits in the inbox.".to_owned(),
                Some('n') => {
                    note = Some(self.keyboard.ask_line("Note for the agent:")?).filter(|note| !note.is_empty());
                    print_stdout(&format_keys(action))?;
                    continue;
                }
                Some('d') => "reject",
                Some('c') => "revise",
                _ if key == Some('a') || term.is_some() => "approve",
                _ => match self.gate.get(&path).await {
                    Ok(now) if !is_waiting(&now) => break describe_end(&now),
                    // A gate that is restarting still has the action afterwards.
                    _ => continue,
                },
            };
            let needs_code = decision == "approve" && text_at(action, "/risk") == "critical";
            let totp = needs_code.then(|| self.keyboard.ask_line("TOTP code:")).transpose()?;
            let fingerprint = text_at(action, "/fingerprint");
            let vote = json!({ "decision": decision, "fingerprint": fingerprint, "note": note, "totp": totp, "remember": term });
            match self.gate.post(&format!("{path}/votes"), &vote).await {
                Ok(voted) => break describe_vote(&voted, decision, term),
                Err(error) => print_stdout(&inline(&format!("Your vote was not confirmed: {error:#}")))?,
            }
        };
        print_stdout(&format!("{}\n", inline(&outcome)))?;
        Ok(AfterCard::Next)
    }
}

fn is_waiting(action: &Value) -> bool {
    text_at(action, "/status") == "waiting_approval"
}

fn format_keys(action: &Value) -> String {
    let remembering = REMEMBERING_KEYS.iter().filter_map(|(key, term)| {
        Some(format!("[{key}] approve, and remember that {}\n", inline(&remembered::offered_term(action, term)?)))
    });
    let others = "[d] deny  [c] ask for changes  [n] add a note first  [s] skip  [q] quit";
    format!("[a] approve just this once\n{}{others}", String::from_iter(remembering))
}

fn describe_vote(action: &Value, decision: &str, term: Option<&str>) -> String {
    match (decision, text_at(action, "/status"), term.and_then(|term| remembered::offered_term(action, term))) {
        (_, "waiting_approval", _) => format!("Your vote is in. It has {}.", card::approvals(action)),
        ("approve", "approved" | "executing" | "completed" | "failed" | "unknown", term) => match term {
            Some(term) => format!("Approved, and remembered {term}."),
            None => "Approved.".to_owned(),
        },
        ("reject", "rejected", _) => "Denied.".to_owned(),
        ("revise", "rejected", _) => "Asked for changes.".to_owned(),
        _ => text_at(action, "/message").to_owned(),
    }
}

/// Says what became of an action that stopped waiting while its card was open.
fn describe_end(action: &Value) -> String {
    let voters = Vec::from_iter(items_at(action, "/approval/votes").iter().map(|vote| text_at(vote, "/by"))).join(", ");
    match text_at(action, "/status") {
        "expired" => "This request has expired.".to_owned(),
        status if voters.is_empty() => format!("This request no longer waits. It is {status}."),
        status => format!("This request was decided elsewhere, by {voters}. It is {status}."),
    }
}
