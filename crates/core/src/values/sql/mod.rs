//! Works out which kinds of statement a text of SQL contains.
//!
//! 1. `mask` splits the text into statements by the database's own rules for quotes and comments, and takes out
//!    everything that the parser might read in another way.
//! 2. `tokens` turns a statement into the parser's tokens, and applies the limits on size and depth.
//! 3. `statement` parses the tokens, with the bound on work that `metered` sets, and `tree` walks the result.
//! 4. `calls` goes over the tokens again, and objects to anything that may call a function which is not in `builtins`.
//!    A call is therefore found even where the parser took it for something else.

mod builtins;
mod calls;
mod mask;
mod metered;
mod outline;
mod pragma;
mod statement;
mod tokens;
mod tree;

use std::collections::BTreeSet;

use self::calls::HarmlessFunctions;
use self::metered::MeteredDialect;
pub use self::outline::{StatementOutline, outline};
use crate::base::words::words;

/// The longest text that is parsed.
pub const MAX_SQL_BYTES: usize = 1024 * 1024;
/// The most tokens in all the statements of a text. A repeated statement or a list of constants counts only once.
const MAX_TOKENS: usize = 100_000;
/// The size of the stack on which a text is parsed. Unoptimised, the parser needs more than a thread has. Only the part
/// that is used takes memory.
const STACK_BYTES: usize = 64 * 1024 * 1024;

words! {
    /// The database whose SQL an argument holds.
    pub enum SqlDialect {
        Postgres = "postgres",
        Mysql = "mysql",
        Sqlite = "sqlite",
    }
}

words! {
    /// What a statement does.
    pub enum StatementKind {
        Select = "select",
        Insert = "insert",
        Update = "update",
        Delete = "delete",
        Create = "create",
        Alter = "alter",
        Drop = "drop",
        Truncate = "truncate",
        Other = "other",
    }
}

/// The error for SQL that the gate cannot parse.
#[derive(Debug, PartialEq, Eq)]
pub struct UnparsedSql {
    /// A clause for the agent, such as "a quote is never closed". It does not quote the SQL.
    pub why: String,
}

impl UnparsedSql {
    fn because(why: impl Into<String>) -> Self {
        Self { why: why.into() }
    }
}

/// Returns every kind of statement in the text, which is at least one.
///
/// The result is `select` alone only if the text writes nothing, locks nothing, and calls no function but the harmless
/// built-in ones and those in `harmless_functions`.
pub fn classify(
    sql: &str,
    dialect: SqlDialect,
    harmless_functions: &[String],
) -> Result<BTreeSet<StatementKind>, UnparsedSql> {
    if sql.len() > MAX_SQL_BYTES {
        return Err(UnparsedSql::because(format!("it is longer than {MAX_SQL_BYTES} bytes")));
    }
    let statements = mask::split(sql, dialect)?;
    let harmless = HarmlessFunctions::new(dialect, harmless_functions);
    let grammar = MeteredDialect::new(dialect);
    stacker::grow(STACK_BYTES, || {
        let mut kinds = BTreeSet::new();
        let mut token_count = 0;
        for masked in &statements {
            let tokens = tokens::tokenize(&masked.text, dialect, grammar.unmetered())?;
            token_count += tokens.len();
            if token_count > MAX_TOKENS {
                return Err(UnparsedSql::because(format!("it has more than {MAX_TOKENS} words and symbols")));
            }
            kinds.extend(statement::kinds_of(&tokens, dialect, &grammar, &harmless)?);
            if !masked.custom_operators.iter().all(|operator| harmless.has_operator(operator)) {
                kinds.insert(StatementKind::Other);
            }
        }
        Ok(kinds)
    })
}
