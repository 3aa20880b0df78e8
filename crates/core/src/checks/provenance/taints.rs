//! No laundering: the values that a write would put in the system of record with nothing to vouch for them.
//!
//! An upstream may give a value back in a field of any kind that the policy labels there, whatever the argument that
//! carried it was called. So each value of the call counts, typed or not, as each of those kinds.

use std::collections::HashMap;

use super::Objection;
use super::values::Value;
use crate::destination::{Kind, PathBase};
use crate::policy::{Bindings, Tool};
use crate::provenance::{Identity, Inquiry, Source, leaves};
use crate::records::Unreadable;
use crate::status::Reason;

/// Each is a row in the commit of the call's permit.
const MAX_TAINTS: usize = 1000;

pub(super) fn find(
    tool: &Tool,
    bindings: Bindings<'_>,
    typed: &[Value<'_>],
    inquiry: &Inquiry<'_>,
) -> Result<Result<Vec<(Identity, Source)>, Objection>, Unreadable> {
    let (kinds, base) = (&tool.tracing.written_kinds, PathBase::nowhere());
    if kinds.is_empty() {
        return Ok(Ok(Vec::new()));
    }
    let mut taints = HashMap::new();
    let mut known = HashMap::new();
    for value in typed.iter().filter(|value| value.argument.kind != Kind::Text) {
        for identity in &value.spellings {
            known.insert((identity.kind, &identity.value), value.source());
            let is_labelled = kinds.contains(&(identity.kind, identity.of.clone()));
            taints.extend((is_labelled && !value.source().is_vouched()).then(|| (identity.clone(), value.source())));
        }
    }
    for leaf in leaves(bindings.args) {
        let identities = |(kind, of): &(Kind, Option<String>)| {
            let identity = |value| Identity { kind: *kind, of: of.clone(), value };
            Vec::from_iter(kind.identities(leaf, &base).into_iter().map(identity))
        };
        // What an argument's own kind has settled is not asked again: a file's id is no guess at a mail's.
        let declared = tool.arguments.iter().flat_map(|argument| {
            argument
                .kind
                .identities(leaf, &argument.base)
                .into_iter()
                .filter_map(|value| Some((argument.kind, *known.get(&(argument.kind, &value))?)))
        });
        let declared = Vec::from_iter(declared.filter(|(kind, _)| *kind != Kind::Text));
        if !declared.is_empty() && declared.iter().all(|(_, source)| source.is_vouched()) {
            continue;
        }
        let mut found = Vec::new();
        for identity in
            kinds.iter().filter(|(kind, _)| declared.iter().all(|(own, _)| own != kind)).flat_map(identities)
        {
            let traced =
                inquiry.trace(std::slice::from_ref(&identity), &[Source::User, Source::Record, Source::Peer])?;
            found.push((identity, traced.sources.first().copied().unwrap_or(Source::Model)));
        }
        let is_vouched =
            |value: &String| found.iter().any(|(other, source)| other.value == *value && source.is_vouched());
        taints.extend(found.iter().filter(|(identity, _)| !is_vouched(&identity.value)).cloned());
        if taints.len() > MAX_TAINTS {
            break;
        }
    }
    if taints.len() > MAX_TAINTS {
        let message = format!("It would write more than {MAX_TAINTS} values that nothing vouches for.");
        return Ok(Err(Objection::hold(Reason::UntrustedSource, message)));
    }
    Ok(Ok(taints.into_iter().collect()))
}
