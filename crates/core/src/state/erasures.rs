//! The stored form of an erasure, which is an admin's order to erase one user.

use serde::{Deserialize, Serialize};

use crate::model::run::Run;

/// An erasure that has begun and has not finished. It is stored so that it is finished after a crash. It holds the
/// user's name, and so it is deleted as the last step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Erasure {
    pub id: String,
    pub user: ErasedUser,
    /// The name of the admin who ordered it.
    pub by: String,
}

/// Says whom an erasure is about.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ErasedUser {
    pub name: String,
    /// The only tenant in which the user is erased. With `None`, every user of that name is.
    pub tenant: Option<String>,
}

impl ErasedUser {
    pub fn owns(&self, run: &Run) -> bool {
        run.user.as_ref() == Some(&self.name) && (self.tenant.is_none() || self.tenant == run.tenant)
    }
}
