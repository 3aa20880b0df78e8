//! Parsers for the values in a call's arguments: amounts, addresses, URLs, paths, links, command lines and SQL.
//! The requests of sandboxed programs add forms, GraphQL, git's fetches and the reads of package managers.

pub mod amount;
pub mod build_folders;
pub mod destination;
pub mod field_parts;
pub mod form;
pub mod git_fetch;
pub mod git_lfs;
pub mod git_settings;
pub mod graphql;
pub mod guarded_files;
pub mod ip_address;
pub mod method_override;
pub(crate) mod path_query;
pub mod project_view;
pub mod registry;
pub mod restored_files;
pub mod secret_search;
pub mod secrets;
pub mod sql;
pub mod token_request;
pub mod url_path;
