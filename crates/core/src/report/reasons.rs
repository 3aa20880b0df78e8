//! Rewords the checks' messages for a reviewer. A check writes its message for the agent, with the names of arguments
//! and with advice on what to do next. A reviewer needs neither.

use std::collections::BTreeSet;
use std::path::{Component, Path};

use super::change::{CallShape, CallView, MAX_SQL_BYTES, plain_name};
use crate::model::finding::Finding;
use crate::model::origin::ValueOrigin;
use crate::model::status::Reason;
use crate::policy::Bindings;
use crate::policy::{ArgumentRules, OUTSIDE_READ_TOOL, OUTSIDE_TOOL, Threshold, TrafficKind};
use crate::values::destination::ValueKind;
use crate::values::sql::StatementKind;

/// The starts of the sentences that tell an agent what to do.
const ADVICE: [&str; 11] = [
    "Tell the user",
    "Ask the user",
    "Correct it",
    "Correct them",
    "Check the facts",
    "Check the arguments",
    "Do not try",
    "Do not repeat",
    "Propose the call again",
    "Propose it again",
    "A reviewer must approve the call",
];
const ADVICE_CLAUSES: [&str; 2] = [", so tell the user.", ", so a reviewer must approve the call."];
/// The checks' wordings that assume an engineer, each with plain words for it.
const PLAIN_WORDS: [(&str, &str); 3] = [
    (
        "is a file that runs later, outside the sandbox, or that the gate cannot keep",
        "may be run later, outside the sandbox, or cannot be put back",
    ),
    ("requires a reviewer to approve this call", "says that a person must approve this"),
    ("was not given by the user or by a record", "came from neither the user nor a trusted record"),
];
/// The longest value that a reason quotes.
const MAX_QUOTED_BYTES: usize = 100;

/// Returns a message without the advice to the agent with which it ends.
pub fn without_advice(message: &str) -> String {
    let mut text = message;
    // A quotation mark may belong to a reviewer's note, which is never shortened.
    while let Some(end) = [". ", "\" "].iter().filter_map(|stop| text.rfind(stop)).max() {
        let (before, last) = (text.split_at(end + 1).0, text.split_at(end + 2).1);
        if let Some(fact) = last.strip_prefix("Tell the user that ").filter(|_| !last.contains('"')) {
            return format!("{before} {}", capitalized(fact));
        }
        if last.contains('"') || !ADVICE.iter().any(|advice| last.starts_with(advice)) {
            break;
        }
        text = before;
    }
    match ADVICE_CLAUSES.iter().find_map(|clause| text.strip_suffix(clause)) {
        Some(fact) => format!("{fact}."),
        None => text.to_owned(),
    }
}

/// Returns the numbers of the lines of a command that a check's message names, as in "Lines 2 and 6 of `command`".
pub fn lines_named_in(message: &str) -> Vec<usize> {
    let numbers = message.strip_prefix("Line").and_then(|rest| rest.split_once(" of `")).map_or("", |(it, _)| it);
    numbers.split([' ', ',']).filter_map(|word| word.parse().ok()).collect()
}

impl CallView<'_> {
    /// Returns a finding's message in a reviewer's words. Backticks enclose the values that it quotes.
    pub fn reason(&self, finding: &Finding) -> String {
        let mut text = without_advice(finding.message.as_deref().unwrap_or_default());
        for (wording, plain) in PLAIN_WORDS {
            text = text.replacen(wording, plain, 1);
        }
        text = self.with_plain_statements(text, finding);
        if let CallShape::Files(files) = &self.shape
            && let [file] = files.as_slice()
            && let Some(rest) = text.strip_prefix(&format!("`{}`", file.path))
        {
            text = format!("This file{rest}");
        }
        if let Some(rule) = finding.check.strip_prefix("rule:") {
            text =
                text.replacen(&format!("The rule `{rule}`"), &format!("The policy's rule “{}”", plain_name(rule)), 1);
            text.extend(self.exceeded_threshold(rule).filter(|_| finding.reason == Some(Reason::RuleMatched)));
        }
        if let Some(argument) = &finding.argument {
            let is_its_value =
                |origin: &&ValueOrigin| origin.argument == *argument && Some(origin.source) == finding.source;
            let origin = self.action.sightings.iter().find(is_its_value);
            let mut noun = self.noun_for(argument);
            match origin.map(|origin| &origin.identity).filter(|it| is_quotable(&it.value)) {
                Some(it) if text.starts_with("A link in ") => {
                    text = text.replacen("A link", &format!("The link `{}`", it.value), 1);
                }
                Some(it) if it.kind != ValueKind::Amount => noun = format!("{noun} `{}`", it.value),
                Some(_) | None => {}
            }
            text = text.replacen(&format!("`{argument}`"), &noun, 1);
            if matches!(self.shape, CallShape::Sql(_)) && message_asks_for_reviewer(finding) {
                text += " The policy asks a person about that.";
            }
        }
        capitalized(&text)
    }

    /// Returns a sentence that names a rule's threshold, if the rule has one and is unchanged.
    fn exceeded_threshold(&self, rule: &str) -> Option<String> {
        let call = &self.action.call;
        let tool = self.tool.filter(|tool| call.policy == Some(tool.digest))?;
        let threshold = tool.rules.iter().find(|it| it.name == rule)?.threshold();
        let Threshold { argument: name, amount: limit, .. } =
            threshold.filter(|it| !it.is_inclusive && self.arguments.contains_key(it.argument))?;
        let shown = match self.rules_of(name).map(|rules| &rules.money).filter(|money| money.currency.is_some()) {
            Some(money) => {
                let arguments = self.arguments.clone().into();
                let bindings = Bindings::new(&arguments, &call.run, &call.environment);
                money.currency(bindings)?.display(&money.major_units(limit, bindings)?)
            }
            None => limit.to_string(),
        };
        Some(format!(" {} is over {shown}.", capitalized(&self.noun_for(name))))
    }

    /// Says why a call waits although no check objects to it.
    pub fn standing_reason(&self) -> String {
        let call = &self.action.call;
        let traffic = self.tool.and_then(|tool| tool.proxy_route()).map(|route| (route.kind, route.upstream.is_some()));
        let is_unlisted = call.is_from_hook() && self.tool.is_some_and(|tool| tool.name != call.tool);
        match (call.tool.as_str(), traffic) {
            (OUTSIDE_TOOL, _) if call.is_from_hook() => {
                "Outside the sandbox, a command can use all of your files and the network, so it always needs a person."
            }
            (OUTSIDE_READ_TOOL, _) if call.is_from_hook() => "The folder is outside the agent's sandbox.",
            (_, Some((TrafficKind::Push, _))) => "A push changes a repository that others use, so it needs a person.",
            (_, Some((_, false))) => "The policy does not list this host, so a request to it needs a person.",
            (_, Some((TrafficKind::Write, true))) => "This request may change something there, so it needs a person.",
            _ if is_unlisted => "The policy does not list this tool, so each use of it needs a person.",
            _ => "The policy asks a person before each use of this tool. No check objects to this one.",
        }
        .to_owned()
    }

    /// Says why a waiting call's approval cannot be remembered, if that is because of a dot-file.
    pub fn dot_file_reason(&self) -> Option<String> {
        let tool = self.tool.filter(|tool| tool.remember.is_some())?;
        self.action.approval.as_ref().filter(|approval| approval.remember.is_none())?;
        let hidden_name = |rules: &ArgumentRules| {
            let path = Path::new(self.arguments.get(&rules.name)?.as_str()?);
            let below = rules.base.base.as_ref().and_then(|base| path.strip_prefix(base).ok()).unwrap_or(path);
            let names = below.components().filter(|name| matches!(name, Component::Normal(_)));
            names.filter_map(|name| name.as_os_str().to_str()).rfind(|name| name.starts_with('.') && is_quotable(name))
        };
        let name = tool.arguments.iter().filter(|rules| rules.kind == ValueKind::Path).find_map(hidden_name)?;
        Some(format!(
            "`{name}` starts with a dot. Such files often hold secrets or settings, so no remembered approval covers them."
        ))
    }

    /// Replaces the kind of statement that a message names with what it does. A hold names only the first kind that is
    /// not allowed, which need not be the gravest, so the others are added.
    fn with_plain_statements(&self, text: String, finding: &Finding) -> String {
        let wording = |kind: &StatementKind| format!("has a statement of the kind `{kind}`");
        let Some(named) = StatementKind::ALL.iter().find(|kind| text.contains(&wording(kind))) else { return text };
        let argument = finding.argument.as_deref().unwrap_or_default();
        let mut kinds = BTreeSet::from([*named]);
        if let Some(allow) = self.rules_of(argument).and_then(|rules| rules.allow.as_ref())
            && message_asks_for_reviewer(finding)
            && self.text(argument).len() <= MAX_SQL_BYTES
        {
            let found = self.statements(argument).unwrap_or_default().into_iter().map(|statement| statement.kind);
            kinds.extend(found.filter(|kind| !allow.contains_statement(*kind)));
        }
        text.replacen(&wording(named), &Vec::from_iter(kinds.into_iter().rev().map(effect_of)).join(" and "), 1)
    }

    /// Returns words for an argument, such as "the Bcc address".
    fn noun_for(&self, argument: &str) -> String {
        let name = ArgumentRules::top_level_of(argument);
        match self.rules_of(argument).map(|rules| rules.kind) {
            Some(ValueKind::Email) if ["cc", "bcc"].contains(&name.as_str()) => {
                format!("the {} address", plain_name(&name))
            }
            Some(ValueKind::Email) => "the address".to_owned(),
            Some(ValueKind::Url) => "the web address".to_owned(),
            Some(ValueKind::Shell) => "the command".to_owned(),
            Some(ValueKind::Sql) => "the SQL".to_owned(),
            _ if ["cwd", "cd"].contains(&name.as_str()) => "the working folder".to_owned(),
            _ if name.chars().all(|next| next.is_ascii_alphanumeric() || next == '_') && name.len() > 2 => {
                format!("the {}", plain_name(&name).to_lowercase())
            }
            _ => format!("`{argument}`"),
        }
    }
}

fn effect_of(kind: StatementKind) -> &'static str {
    match kind {
        StatementKind::Select => "reads rows",
        StatementKind::Insert => "adds rows",
        StatementKind::Update => "changes rows",
        StatementKind::Delete => "deletes rows",
        StatementKind::Create => "creates something in the database",
        StatementKind::Alter => "changes the database's structure",
        StatementKind::Drop => "drops a part of the database",
        StatementKind::Truncate => "empties a table",
        StatementKind::Other => "does something that the gate cannot judge",
    }
}

fn message_asks_for_reviewer(finding: &Finding) -> bool {
    let asks = |message: &String| message.ends_with("A reviewer must approve the call.");
    finding.reason == Some(Reason::DestinationNotAllowed) && finding.message.as_ref().is_some_and(asks)
}

fn is_quotable(value: &str) -> bool {
    value.len() <= MAX_QUOTED_BYTES && !value.contains(['`', '\n'])
}

fn capitalized(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
}
