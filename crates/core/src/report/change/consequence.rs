//! Words what a call does in one short phrase, such as "Overwrite notes.txt", for a heading, a row or a button.

use serde_json::Value;

use super::{CallShape, CallView, MAX_SQL_BYTES, ProposedFileChange};
use crate::base::json::object_keys;
use crate::model::traffic::{PushArguments, RefUpdate, UpdateKind};
use crate::policy::{OUTSIDE_TOOL, kind_named_by, words_of};
use crate::report::traffic_view::{RequestView, TrafficView, counted};
use crate::values::destination::ValueKind;
use crate::values::sql::{StatementKind, StatementOutline};

/// The most characters of a command or another value that a heading quotes.
const MAX_QUOTED_CHARS: usize = 60;
/// The number of characters at the start of a phrase that even a phone's button has room for.
const LEAD_CHARS: usize = 36;
const QUANTITY_WORDS: [&str; 2] = ["qty", "quantity"];

impl CallView<'_> {
    /// Returns a phrase that names what the call does and to what. It holds text that the agent wrote.
    pub fn consequence(&self) -> String {
        let phrase = match (self.parsed_phrase(), &self.action.call.title, &self.shape) {
            (Some(phrase), ..) => phrase,
            (None, Some(title), CallShape::Mail) if title.ends_with("mail") => self.with_recipients(title),
            (None, Some(title), _) => title.clone(),
            (None, None, _) => self.phrase_from_name(),
        };
        let phrase = self.with_amount(phrase);
        if self.action.call.undoes.is_some() { format!("Undo: {phrase}") } else { phrase }
    }

    /// Adds the call's amount to a phrase. A button or a row cuts a long phrase short, so there the amount goes first.
    fn with_amount(&self, phrase: String) -> String {
        let lead = String::from_iter(phrase.chars().take(LEAD_CHARS));
        let amounts = self.action.call.amounts.values().filter(|amount| !lead.contains(*amount));
        let [amount] = *Vec::from_iter(amounts) else { return phrase };
        // The price of one of many things would be taken for the total.
        let is_quantity = |name: &str| words_of(name).iter().any(|word| QUANTITY_WORDS.contains(&word.as_str()));
        let has_quantity = |(name, value): (&String, &Value)| is_quantity(name) || object_keys(value).any(is_quantity);
        if amount.len() > MAX_QUOTED_CHARS || self.arguments.iter().any(has_quantity) {
            phrase
        } else if phrase.chars().chain(amount.chars()).count() <= LEAD_CHARS {
            format!("{phrase}: {amount}")
        } else {
            format!("{amount}: {phrase}")
        }
    }

    /// Returns the policy's title for the call, if it says something that the consequence and the card do not.
    pub fn further_title(&self) -> Option<&str> {
        let title = self.action.call.title.as_deref()?;
        let is_stock = match &self.shape {
            CallShape::Files(files) => {
                files.iter().any(|file| matches!(title.strip_suffix(&file.path), Some("Write " | "Edit ")))
            }
            CallShape::Traffic(_) => title.starts_with("Push to "),
            CallShape::Command(_) | CallShape::Other => true,
            CallShape::Sql(_) | CallShape::Mail | CallShape::OldAndNew(_) => false,
        };
        (!is_stock && self.parsed_phrase().is_some()).then_some(title)
    }

    /// Returns a phrase from the gate's own parsers, which says more than a title can.
    fn parsed_phrase(&self) -> Option<String> {
        let call = &self.action.call;
        match &self.shape {
            CallShape::Files(files) => Some(self.files_phrase(files)),
            CallShape::Command(argument) => {
                let command = self.text(argument).trim();
                let what = match command.lines().count() {
                    ..=1 => clipped(command),
                    lines => format!("a command of {lines} lines"),
                };
                if call.tool == OUTSIDE_TOOL && call.is_from_hook() {
                    return Some(format!("Run outside the sandbox: {what}"));
                }
                call.title.is_none().then(|| format!("Run {what}"))
            }
            CallShape::Sql(argument) if self.text(argument).len() <= MAX_SQL_BYTES => {
                // A tool that explains SQL may not run it, which only its title can say.
                sql_phrase(&self.statements(argument).filter(|_| !self.own_name().contains("explain"))?)
            }
            CallShape::Traffic(traffic) => match &**traffic {
                TrafficView::Push { push, .. } => push_phrase(push),
                TrafficView::Request(request) => mutations_phrase(request),
            },
            CallShape::Other => self.move_phrase(),
            CallShape::Sql(_) | CallShape::Mail | CallShape::OldAndNew(_) => None,
        }
    }

    /// Words a `move_file` call without the folders that its two paths share.
    fn move_phrase(&self) -> Option<String> {
        let path = |name: &str| self.arguments.get(name)?.as_str().filter(|path| !path.contains(".."));
        let (from, to) = path("source").zip(path("destination")).filter(|_| self.own_name() == "move_file")?;
        let folders = from.match_indices('/').filter_map(|(at, _)| from.get(..=at));
        let shared = folders.rev().find(|folder| to.starts_with(folder)).map_or(0, str::len);
        let [from, to] = [from, to].map(|path| path.split_at(shared).1);
        (self.arguments.len() == 2 && !from.is_empty() && !to.is_empty()).then(|| format!("Move {from} to {to}"))
    }

    fn files_phrase(&self, files: &[ProposedFileChange]) -> String {
        if let [file] = files {
            let name = file.path.rsplit('/').find(|name| !name.is_empty()).unwrap_or(&file.path);
            return format!("{} {name}", file.verb(self.file_preview()));
        }
        let all = counted(files.len() as u64, "file");
        match files.iter().filter(|file| file.verb(None) == "Delete").count() {
            0 => format!("Change {all}"),
            deleted if deleted == files.len() => format!("Delete {all}"),
            deleted => format!("Change {all}, deleting {deleted}"),
        }
    }

    /// Adds a mail's first recipient, and the number of its others, to a phrase.
    fn with_recipients(&self, name: &str) -> String {
        let all = ["to", "cc", "bcc"].map(|argument| self.recipients(argument)).concat();
        let count: usize = all.iter().map(|text| text.matches('@').count()).sum();
        // A shortened address would lose its domain.
        let first = all.first().filter(|first| first.matches('@').count() == 1 && first.len() <= MAX_QUOTED_CHARS);
        match (first, count) {
            (Some(first), 1) => format!("{name} to {}", clipped(first)),
            (Some(first), _) => format!("{name} to {} and {}", clipped(first), counted(count as u64 - 1, "other")),
            (None, 1) => format!("{name} to one address"),
            (None, _) => format!("{name} to {count} addresses"),
        }
    }

    /// Returns the tool's name in words, with the thing that the call acts on if only one argument can be that.
    fn phrase_from_name(&self) -> String {
        if self.tool.is_none() {
            return self.action.call.tool.clone();
        }
        let name = plain_name(self.own_name());
        if matches!(self.shape, CallShape::Mail) {
            return self.with_recipients(&name);
        }
        let is_a_thing = |(argument, _): &(&String, &Value)| {
            let kind = self.rules_of(argument).map(|rules| rules.kind).or(kind_named_by(argument));
            kind.is_some_and(|kind| ![ValueKind::Amount, ValueKind::Text, ValueKind::Sql].contains(&kind))
        };
        match *Vec::from_iter(self.arguments.iter().filter(is_a_thing)) {
            // An id or a name says little without the name of its argument.
            [(argument, Value::String(thing))] if !thing.contains(['/', '@']) => {
                format!("{name} ({} {})", clipped(&plain_name(argument).to_lowercase()), clipped(thing))
            }
            [(_, Value::String(thing))] => format!("{name}: {}", clipped(thing)),
            _ => name,
        }
    }
}

/// Returns a name such as `create_issue` or `createIssue` as words, such as "Create issue".
pub fn plain_name(name: &str) -> String {
    let (mut words, mut previous) = (String::new(), ' ');
    for next in name.chars() {
        match next {
            '_' | '-' => words.push(' '),
            _ if words.is_empty() => words.extend(next.to_uppercase()),
            _ if previous.is_lowercase() && next.is_uppercase() => words.extend([' ', next.to_ascii_lowercase()]),
            _ => words.push(next),
        }
        previous = next;
    }
    words
}

/// Words what a statement does, such as "Delete every row of orders".
pub fn statement_phrase(StatementOutline { kind, tables, has_no_condition }: &StatementOutline) -> String {
    let (with_tables, without) = match kind {
        StatementKind::Select => ("Read from", "Read"),
        StatementKind::Insert => ("Add rows to", "Add rows"),
        StatementKind::Update if *has_no_condition => ("Change every row of", "Change every row"),
        StatementKind::Update => ("Change rows in", "Change rows"),
        StatementKind::Delete if *has_no_condition => ("Delete every row of", "Delete every row"),
        StatementKind::Delete => ("Delete rows from", "Delete rows"),
        StatementKind::Create => ("Create", "Create something in the database"),
        StatementKind::Alter => ("Change the structure of", "Change the database's structure"),
        StatementKind::Drop => ("Drop", "Drop or replace a part of the database"),
        StatementKind::Truncate => ("Delete every row of", "Delete every row"),
        StatementKind::Other => return "Run SQL whose effect the gate cannot tell".to_owned(),
    };
    if tables.is_empty() { without.to_owned() } else { format!("{with_tables} {}", tables.join(", ")) }
}

/// Names the gravest thing that the SQL does, and counts the other things apart from reads.
fn sql_phrase(statements: &[StatementOutline]) -> Option<String> {
    use StatementKind::{Alter, Create, Delete, Drop, Insert, Other, Select, Truncate, Update};
    let gravity = |statement: &&StatementOutline| {
        let order = [Select, Create, Insert, Other, Update, Alter, Delete, Truncate, Drop];
        (order.iter().position(|kind| *kind == statement.kind), statement.has_no_condition)
    };
    let phrase = statement_phrase(statements.iter().max_by_key(gravity)?);
    Some(match statements.iter().filter(|statement| statement.kind != Select).count() {
        ..=1 => phrase,
        changes => format!("{phrase}, and {}", counted(changes as u64 - 1, "more change")),
    })
}

/// Names a GraphQL request's mutation, if the gate knows that it has only that one.
fn mutations_phrase(request: &RequestView) -> Option<String> {
    let [mutation] = request.mutations.as_slice() else { return None };
    (!request.has_unknown_mutations).then(|| clipped(&plain_name(mutation)))
}

/// Names the gravest thing that the push does, and counts its other refs.
fn push_phrase(push: &PushArguments) -> Option<String> {
    let destroys = |update: &&RefUpdate| matches!(update.kind, UpdateKind::Force | UpdateKind::Delete);
    let update = push.updates.iter().find(destroys).or(push.updates.first())?;
    let others = match push.updates.len() - 1 {
        0 => String::new(),
        count => format!(", and change {}", counted(count as u64, "more ref")),
    };
    let name = update.name.strip_prefix("refs/heads/").unwrap_or(&update.name);
    let verb = match update.kind {
        UpdateKind::Create | UpdateKind::FastForward => {
            format!("Push {} to", counted(push.commit_count as u64, "commit"))
        }
        UpdateKind::Force => "Force-push over".to_owned(),
        UpdateKind::Delete => "Delete".to_owned(),
    };
    Some(format!("{verb} {name} in {}{others}", push.repository))
}

/// Shortens a text. A run of spaces counts as one, so that padding cannot take the place of what follows it.
fn clipped(text: &str) -> String {
    let words = text.split([' ', '\t']).filter(|word| !word.is_empty());
    let text = Vec::from_iter(words.take(MAX_QUOTED_CHARS)).join(" ");
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{}…", text.split_at(end).0),
        None => text,
    }
}
