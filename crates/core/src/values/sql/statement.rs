//! Parses one statement, and puts together the kinds that its tree and its tokens show.

use std::collections::BTreeSet;

use sqlparser::ast::{CopyTarget, Statement, UtilityOption};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan};

use super::StatementKind::{self, Alter, Create, Delete, Drop, Insert, Other, Select, Update};
use super::calls::HarmlessFunctions;
use super::metered::MeteredDialect;
use super::tokens::keyword_at;
use super::tree::TreeSummary;
use super::{SqlDialect, UnparsedSql, pragma};

/// The deepest that the parser recurses. A subquery takes two levels.
const MAX_RECURSION: usize = 100;
/// The options of PostgreSQL's `EXPLAIN` that do not make it run the statement.
const DISPLAY_OPTIONS: [&str; 10] =
    ["buffers", "costs", "format", "generic_plan", "memory", "settings", "summary", "timing", "verbose", "wal"];

pub(super) fn kinds_of(
    tokens: &[Token],
    dialect: SqlDialect,
    grammar: &MeteredDialect,
    harmless: &HarmlessFunctions,
) -> Result<BTreeSet<StatementKind>, UnparsedSql> {
    let first = keyword_at(tokens, 0);
    let mut tree = match (first, tokens) {
        // The parser knows only some forms of these two statements, and their tokens say enough.
        (Keyword::PRAGMA, [_, rest @ ..]) if dialect == SqlDialect::Sqlite => {
            return Ok([if pragma::only_reads(rest) { Select } else { Other }].into());
        }
        (Keyword::SHOW, _) if dialect != SqlDialect::Sqlite => TreeSummary::of_read(),
        (Keyword::EXECUTE, _) if keyword_at(tokens, 1) == Keyword::IMMEDIATE => {
            return Err(UnparsedSql::because("it runs SQL that it is given as a string"));
        }
        _ => summarize(&parse(tokens, dialect, grammar)?)?,
    };
    let mut kinds = std::mem::take(&mut tree.kinds);
    let definition = match first {
        Keyword::CREATE => Some(Create),
        Keyword::ALTER => Some(Alter),
        Keyword::DROP => Some(Drop),
        _ => None,
    };
    kinds.extend(definition);
    // Replacing a view only alters it. MariaDB replaces anything else, even a database, by dropping it first.
    let replaces =
        first == Keyword::CREATE && keyword_at(tokens, 2) == Keyword::REPLACE && keyword_at(tokens, 1) == Keyword::OR;
    if (replaces && !kinds.contains(&Alter)) || (first == Keyword::ALTER && drops_a_part(tokens)) {
        kinds.insert(Drop);
    }
    // Any other `INTO` stores a result: in a new table in PostgreSQL, and in a variable or a file in MySQL.
    if (0..tokens.len()).filter(|index| keyword_at(tokens, *index) == Keyword::INTO).count() > tree.target_count {
        kinds.insert(Other);
        kinds.extend((dialect == SqlDialect::Postgres).then_some(Create));
    }
    let assigns = dialect == SqlDialect::Mysql && tokens.contains(&Token::Assignment);
    if kinds.is_empty() || assigns || locks_rows(tokens) || !harmless.cover(tokens, &tree, definition.is_some()) {
        kinds.insert(Other);
    }
    Ok(kinds)
}

pub(super) fn parse(tokens: &[Token], dialect: SqlDialect, grammar: &MeteredDialect) -> Result<Statement, UnparsedSql> {
    // A token's column is its index plus one, so that a name in the tree leads back to its token.
    let numbered = tokens.iter().zip(1..).map(|(token, column)| {
        let location = Location::new(1, column);
        TokenWithSpan::new(token.clone(), Span::new(location, location))
    });
    grammar.start_statement(tokens.len());
    let mut parser =
        Parser::new(grammar).with_recursion_limit(MAX_RECURSION).with_tokens_with_locations(numbered.collect());
    let parsed = match keyword_at(tokens, 0) {
        Keyword::TABLE => parser.parse_query().map(Statement::Query),
        _ => parser.parse_statement(),
    };
    if grammar.is_exhausted() || matches!(parsed, Err(ParserError::RecursionLimitExceeded)) {
        return Err(UnparsedSql::because("its expressions are nested too deeply"));
    }
    match parsed {
        Ok(statement) if parser.peek_token_ref().token == Token::EOF => Ok(statement),
        _ => Err(UnparsedSql::because(format!("it is not {dialect} SQL that the gate knows"))),
    }
}

fn summarize(statement: &Statement) -> Result<TreeSummary, UnparsedSql> {
    match statement {
        Statement::Copy { target: CopyTarget::Stdin, .. } => {
            Err(UnparsedSql::because("it takes data from the lines after it, which are not SQL"))
        }
        Statement::CreateFunction(_)
        | Statement::CreateProcedure { .. }
        | Statement::Copy { target: CopyTarget::Program { .. }, .. } => {
            Err(UnparsedSql::because("it carries code that the gate cannot read"))
        }
        // Planning a statement writes nothing, but it can call the statement's functions.
        Statement::Explain { analyze: false, statement, options, .. }
            if options.iter().flatten().all(is_display_option) =>
        {
            let mut tree = TreeSummary::of(statement);
            tree.kinds.retain(|kind| ![Insert, Update, Delete].contains(kind));
            tree.kinds.insert(Select);
            Ok(tree)
        }
        _ => Ok(TreeSummary::of(statement)),
    }
}

fn is_display_option(option: &UtilityOption) -> bool {
    DISPLAY_OPTIONS.iter().any(|name| name.eq_ignore_ascii_case(&option.name.value))
}

/// Returns whether an `ALTER` statement drops a column, a constraint, an index or a partition.
fn drops_a_part(tokens: &[Token]) -> bool {
    keyword_pairs(tokens).any(|pair| match pair {
        (Keyword::DROP, Keyword::NOT | Keyword::DEFAULT) => false,
        (first, _) => first == Keyword::DROP,
    })
}

/// Returns whether the tokens have `FOR UPDATE` or one of its relatives.
fn locks_rows(tokens: &[Token]) -> bool {
    keyword_pairs(tokens).any(|pair| {
        matches!(
            pair,
            (Keyword::FOR, Keyword::UPDATE | Keyword::SHARE | Keyword::NO | Keyword::KEY)
                | (Keyword::LOCK, Keyword::IN)
        )
    })
}

fn keyword_pairs(tokens: &[Token]) -> impl Iterator<Item = (Keyword, Keyword)> {
    (0..tokens.len()).map(|index| (keyword_at(tokens, index), keyword_at(tokens, index + 1)))
}
