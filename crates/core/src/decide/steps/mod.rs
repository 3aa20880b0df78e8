//! Holds the steps that several commands share, such as applying deadlines, running the stateful checks and recording
//! an outcome. A step never calls a command.

pub mod access;
pub mod deadline;
pub mod denial;
pub mod evidence;
pub mod existing;
pub mod not_taken;
pub mod outcome;
pub mod pending;
pub mod previews;
pub mod recall;
pub mod remembered;
pub mod repeat;
pub mod restrictions;
pub mod reviewer;
pub mod run;
pub mod send;
pub mod stateful_checks;
pub mod stops;
pub mod strong_auth;
pub mod taints;
pub mod unreported;
