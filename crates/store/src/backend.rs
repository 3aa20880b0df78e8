//! What a database must do: begin, load by key, commit, and list. It holds no rule.

use trainstop_core::access::Audience;
use trainstop_core::{ActionId, Status, Timestamp};

use crate::StoreError;
use crate::chain::Tip;

pub(crate) trait Load {
    fn action(&self, id: ActionId) -> Result<Option<Vec<u8>>, StoreError>;

    fn entry(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError>;
}

pub(crate) trait Ledger: Load + Send {
    /// Takes the ledger's one write lock, and gives the end of its chain.
    fn begin(&mut self) -> Result<Tip, StoreError>;

    fn commit(&mut self, batch: &Batch) -> Result<(), StoreError>;

    /// Ends the transaction, if one is open, and keeps nothing of it.
    fn abandon(&mut self);
}

pub(crate) trait Query: Load + Send {
    /// Until it is released, every load sees the same committed state. Dropping the connection releases it too.
    fn hold_snapshot(&self, is_held: bool) -> Result<(), StoreError>;

    /// Offers actions to `each`, in order, until it returns false. Gives the id to go on from if there may be
    /// more, which is also so when `max_rows` have been looked at.
    fn scan(
        &self,
        scan: Scan<'_>,
        max_rows: u32,
        each: &mut dyn FnMut(ActionId, Audience<'_>) -> bool,
    ) -> Result<Option<ActionId>, StoreError>;

    /// The actions that are due by `now`, earliest first, after the one given.
    fn due(&self, now: Timestamp, after: Option<Due>, limit: u32) -> Result<Vec<Due>, StoreError>;

    fn events_after(&self, seq: u64, limit: u32) -> Result<Vec<String>, StoreError>;
}

pub(crate) type Due = (Timestamp, ActionId);

/// Which actions to go through, by what is not sealed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scan<'a> {
    pub status: Option<Status>,
    pub run: Option<&'a str>,
    /// Go on from this one, leaving it out.
    pub cursor: Option<ActionId>,
    pub oldest_first: bool,
}

#[derive(Default)]
pub(crate) struct Batch {
    pub actions: Vec<ActionRow>,
    /// An entry with no value is deleted.
    pub entries: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    pub events: Vec<(u64, String)>,
    /// Of the last of them.
    pub head_seal: Option<Vec<u8>>,
}

pub(crate) struct ActionRow {
    pub action: trainstop_core::Action,
    pub sealed: Vec<u8>,
}
