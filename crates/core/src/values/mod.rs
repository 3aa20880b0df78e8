//! Parsers for the values in a call's arguments: amounts, addresses, URLs, paths, links, command lines and SQL.

pub mod amount;
pub mod destination;
pub mod field_parts;
pub mod ip_address;
pub(crate) mod path_query;
pub mod secret_search;
pub mod secrets;
pub mod sql;
