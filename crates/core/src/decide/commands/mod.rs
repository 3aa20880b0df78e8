//! Holds the code of each command, one file for each command or for a few that belong together. Code that several
//! commands need is in `steps`.

pub mod add_input;
pub mod advance_notices;
pub mod cancel;
pub mod clock;
pub mod close_run;
pub mod correct;
pub mod delivery;
pub mod detach;
pub mod end_remembered;
pub mod erase;
pub mod erase_user;
pub mod halts;
pub mod invite;
pub mod label;
pub mod open_run;
pub mod overrides;
pub mod propose;
pub mod publish;
pub mod reconcile;
pub mod record_read;
pub mod refuse_vote;
pub mod reopen;
pub mod resend;
pub mod resolve;
pub mod restart;
pub mod resume;
pub mod rollback;
pub mod settle;
pub mod sign_in;
pub mod sweep;
pub mod tokens;
pub mod upstream_sign_in;
pub mod vote;
