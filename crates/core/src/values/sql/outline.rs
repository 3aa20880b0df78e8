//! Lists what a text of SQL does to which tables, for a reviewer. No verdict depends on this list.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::ops::ControlFlow;

use sqlparser::ast::{
    CascadeOption, FromTable, ObjectName, ObjectType, Statement, TableFactor, TableObject, TableWithJoins, Visit,
    Visitor,
};

use super::calls::HarmlessFunctions;
use super::metered::MeteredDialect;
use super::{MAX_SQL_BYTES, MAX_TOKENS, STACK_BYTES, SqlDialect, StatementKind, mask, statement, tokens};

/// One kind of thing that SQL does.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StatementOutline {
    pub kind: StatementKind,
    /// The tables that it is done to, or words for anything else. The list is empty if the gate is not sure of them.
    pub tables: Vec<String>,
    /// Whether it is an `UPDATE` or a `DELETE` with nothing that limits it to some rows.
    pub has_no_condition: bool,
}

/// Returns an outline for every kind that [`super::classify`] finds, or `None` if the text does not parse. Statements
/// that do the same to the same tables share an outline.
pub fn outline(sql: &str, dialect: SqlDialect, harmless_functions: &[String]) -> Option<Vec<StatementOutline>> {
    let statements = mask::split(Some(sql).filter(|sql| sql.len() <= MAX_SQL_BYTES)?, dialect).ok()?;
    let (harmless, grammar) = (HarmlessFunctions::new(dialect, harmless_functions), MeteredDialect::new(dialect));
    stacker::grow(STACK_BYTES, || {
        let (mut outlines, mut tokens_left) = (BTreeSet::new(), MAX_TOKENS);
        for masked in &statements {
            let tokens = tokens::tokenize(&masked.text, dialect, grammar.unmetered()).ok()?;
            tokens_left = tokens_left.checked_sub(tokens.len())?;
            let mut kinds = statement::kinds_of(&tokens, dialect, &grammar, &harmless).ok()?;
            if !masked.custom_operators.iter().all(|operator| harmless.has_operator(operator)) {
                kinds.insert(StatementKind::Other);
            }
            let mut found = TableFinder::default();
            if let Ok(parsed) = statement::parse(&tokens, dialect, &grammar) {
                let ControlFlow::Continue(()) = parsed.visit(&mut found);
            }
            // The check's kinds decide what is listed, so that the list can never say less than the check found.
            for kind in kinds {
                let mut own = Vec::from_iter(found.changes.extract_if(.., |change| change.kind == kind));
                if own.is_empty() {
                    let is_changed = |table: &&String| kind != StatementKind::Select || found.targets.contains(*table);
                    let tables = found.tables.iter().filter(|table| !is_changed(table)).cloned().collect();
                    own.push(StatementOutline { kind, tables, has_no_condition: false });
                }
                outlines.extend(own);
            }
        }
        Some(outlines.into_iter().rev().collect())
    })
}

#[derive(Default)]
struct TableFinder {
    changes: Vec<StatementOutline>,
    /// The tables that `changes` name.
    targets: BTreeSet<String>,
    /// Every table that the statement names.
    tables: BTreeSet<String>,
}

impl TableFinder {
    fn note(&mut self, kind: StatementKind, tables: Vec<String>, has_no_condition: bool) {
        self.targets.extend(tables.iter().cloned());
        self.changes.push(StatementOutline { kind, tables, has_no_condition });
    }
}

impl Visitor for TableFinder {
    type Break = Infallible;

    fn pre_visit_relation(&mut self, table: &ObjectName) -> ControlFlow<Infallible> {
        self.tables.extend(names([table]));
        ControlFlow::Continue(())
    }

    fn pre_visit_statement(&mut self, statement: &Statement) -> ControlFlow<Infallible> {
        use StatementKind::{Alter, Create, Delete, Drop, Insert, Truncate, Update};
        match statement {
            Statement::Insert(insert) => {
                let table = if let TableObject::TableName(name) = &insert.table { names([name]) } else { Vec::new() };
                // An insert may also overwrite or replace rows. These are listed only if the check finds that it does.
                for kind in [Insert, Update, Delete] {
                    let applies = kind == Insert || insert.replace_into || insert.or.is_some();
                    if applies || kind == Update && insert.on.is_some() {
                        self.note(kind, table.clone(), false);
                    }
                }
            }
            Statement::Update(update) => {
                let table = sole_table(std::slice::from_ref(&update.table));
                let is_limited = update.selection.is_some() || update.limit.is_some() || update.from.is_some();
                self.note(Update, table.clone(), !is_limited && !table.is_empty());
            }
            Statement::Delete(delete) => {
                let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
                let table = if delete.tables.is_empty() { sole_table(from) } else { Vec::new() };
                let is_limited = delete.selection.is_some() || delete.limit.is_some() || delete.using.is_some();
                self.note(Delete, table.clone(), !is_limited && !table.is_empty());
            }
            Statement::Merge(_) => {
                [Insert, Update, Delete].into_iter().for_each(|kind| self.note(kind, Vec::new(), false))
            }
            Statement::CreateTable(table) => self.note(Create, names([&table.name]), false),
            Statement::CreateView(view) => self.note(Create, names([&view.name]), false),
            Statement::AlterTable(table) => self.note(Alter, names([&table.name]), false),
            Statement::Truncate(it) => {
                let tables = names(it.table_names.iter().map(|it| &it.name));
                self.note(Truncate, with_dependents(tables, it.cascade == Some(CascadeOption::Cascade)), false);
            }
            Statement::Drop { object_type, names: dropped, cascade, .. } => {
                let mut dropped = names(dropped);
                // A bare name is read as a table's.
                if let Some(first) = dropped.first_mut().filter(|_| *object_type != ObjectType::Table) {
                    *first = format!("the {} {first}", object_type.to_string().to_lowercase());
                }
                self.note(Drop, with_dependents(dropped, *cascade), false);
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

/// Adds words for what `CASCADE` reaches beyond the named tables.
fn with_dependents(mut tables: Vec<String>, cascades: bool) -> Vec<String> {
    if cascades && !tables.is_empty() {
        tables.push("and all that depends on it".to_owned());
    }
    tables
}

fn sole_table(from: &[TableWithJoins]) -> Vec<String> {
    match from {
        [TableWithJoins { relation: TableFactor::Table { name, .. }, joins }] if joins.is_empty() => names([name]),
        _ => Vec::new(),
    }
}

/// Returns the names as text. Masking turns a quoted name into `x`, so no name is returned if any may be such a mask.
fn names<'a>(names: impl IntoIterator<Item = &'a ObjectName>) -> Vec<String> {
    let name = |name: &ObjectName| {
        let parts = name.0.iter().map(|part| part.as_ident().filter(|it| it.quote_style.is_none() || it.value != "x"));
        Some(parts.map(|part| Some(part?.value.as_str())).collect::<Option<Vec<_>>>()?.join("."))
    };
    names.into_iter().map(name).collect::<Option<_>>().unwrap_or_default()
}
