//! The journal, which makes a commit cheap.
//!
//! Writing a call's records to the tables touches some twenty pages, most of them in indexes. An ordinary commit
//! therefore appends one row to the `journal` table, with everything that it changed. Every so often a commit *folds* the
//! journal: it writes the latest version of each record to the tables, and replaces the journal's rows with one empty
//! row. The tables change only in a fold.
//!
//! The store's state is the tables with the journal's changes on top. Each process keeps those changes in memory, and
//! before it trusts them, it asks the database for the rows after the last one that it knows.

mod cache;
pub(crate) mod changes;
pub(crate) mod events;
pub(crate) mod memory;
pub(crate) mod reader;
pub(crate) mod tail;
