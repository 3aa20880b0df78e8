//! One connection to an upstream, with the tools that it was last seen to offer.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::time::Instant;
use trainstop_core::policy::Pin;
use trainstop_mcp::client::{Client, Failure};

use super::endpoint::Target;

/// By the upstream's own names.
pub(super) type Tools = Arc<BTreeMap<String, Pin>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Freshness {
    /// The last list will do, unless the upstream has announced a change.
    Known,
    Now,
}

pub(super) struct Link {
    pub client: Client,
    listing: Mutex<Listing>,
}

struct Listing {
    tools: Tools,
    asked_at: Instant,
    /// The client's count of changes when it was asked for.
    changes: u64,
}

impl Link {
    pub async fn connect(target: &Target, deadline: Instant) -> Result<Self, Failure> {
        let client = Client::connect(&target.endpoint, target.max_bytes, deadline).await?;
        Ok(Self { listing: Listing::ask(&client, deadline).await?.into(), client })
    }

    pub async fn tools(&self, freshness: Freshness, deadline: Instant) -> Result<Tools, Failure> {
        if freshness == Freshness::Now || self.listing().changes != self.client.signals().tool_changes() {
            let fresh = Listing::ask(&self.client, deadline).await?;
            let mut listing = self.listing();
            // Answers can overtake each other.
            if fresh.asked_at >= listing.asked_at {
                *listing = fresh;
            }
        }
        Ok(self.last_tools())
    }

    pub fn last_tools(&self) -> Tools {
        self.listing().tools.clone()
    }

    fn listing(&self) -> MutexGuard<'_, Listing> {
        self.listing.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Listing {
    async fn ask(client: &Client, deadline: Instant) -> Result<Self, Failure> {
        let (asked_at, changes) = (Instant::now(), client.signals().tool_changes());
        // If this fails, the list that is known can no longer be vouched for either.
        let listed = client.list_tools(deadline).await.inspect_err(|_| client.signals().doubt_tools())?;
        let named =
            listed.into_iter().filter_map(|tool| Some((tool.get("name")?.as_str()?.to_owned(), Pin::new(tool))));
        Ok(Self { tools: Arc::new(named.collect()), asked_at, changes })
    }
}
