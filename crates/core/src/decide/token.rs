//! Tokens that the gate issues. Each holder has at most one, and only its digest is stored.

use super::Reply;
use super::draft::{Draft, Step};
use crate::access::Principal;
use crate::digest::Digest;
use crate::event::EventKind;
use crate::policy::Policy;
use crate::problem::ProblemKind;
use crate::records;

pub(super) fn set(draft: &mut Draft<'_>, holder: &Principal, digest: Option<Digest>) -> Step<Reply> {
    let name = holder.name();
    let had_one = revoke(draft, name)?;
    match digest {
        Some(digest) => {
            draft.put(records::token(digest), holder);
            draft.update(records::issued_tokens(), |issued| {
                issued.insert(name.to_owned(), digest);
            })?;
            draft.log(EventKind::TokenIssued { holder: name.to_owned() });
        }
        None if had_one => {}
        None => return Err(ProblemKind::NotFound.because(format!("{name} has no issued token.")).into()),
    }
    Ok(Reply::Done)
}

/// Revokes the tokens of those whom `policy` does not name, so that using a name again revives nothing.
pub(super) fn revoke_absent(draft: &mut Draft<'_>, policy: &Policy) -> Step<()> {
    for name in draft.get_or_default(&records::issued_tokens())?.keys() {
        if policy.principal(name).is_none() {
            revoke(draft, name)?;
        }
    }
    Ok(())
}

fn revoke(draft: &mut Draft<'_>, name: &str) -> Step<bool> {
    let mut revoked = None;
    draft.update(records::issued_tokens(), |issued| revoked = issued.remove(name))?;
    if let Some(digest) = revoked {
        draft.delete(records::token(digest));
        draft.log(EventKind::TokenRevoked { holder: name.to_owned() });
    }
    Ok(revoked.is_some())
}
