//! Defines the timestamp type. This crate never reads a clock: the current time is always passed in as an argument.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A point in time, held as milliseconds since the Unix epoch. It is displayed in RFC 3339 format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp(i64);

impl Timestamp {
    pub const fn from_millis(millis: i64) -> Self {
        Self(millis)
    }

    pub const fn millis(self) -> i64 {
        self.0
    }

    #[must_use]
    pub fn plus_seconds(self, seconds: u32) -> Self {
        Self(self.0.saturating_add(i64::from(seconds) * 1000))
    }

    #[must_use]
    pub fn plus_millis(self, millis: i64) -> Self {
        Self(self.0.saturating_add(millis))
    }

    /// Returns the number of whole seconds from `earlier` to this time, or 0 if `earlier` is in fact later.
    pub fn seconds_since(self, earlier: Self) -> u32 {
        (self.0.saturating_sub(earlier.0).max(0) / 1000).try_into().unwrap_or(u32::MAX)
    }

    /// Parses a time in RFC 3339 format, such as `2030-01-31T09:00:00Z`.
    pub fn parse(text: &str) -> Option<Self> {
        text.parse().ok().map(|instant: jiff::Timestamp| Self(instant.as_millisecond()))
    }

    /// Parses a time in RFC 3339 format, or a day such as `2030-01-31`, which stands for the start of that day in UTC.
    pub fn parse_day_or_time(text: &str) -> Option<Self> {
        Self::parse(text).or_else(|| Self::parse(&format!("{text}T00:00:00Z")))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}", jiff::Timestamp::from_millisecond(self.0).unwrap_or(jiff::Timestamp::MAX))
    }
}
