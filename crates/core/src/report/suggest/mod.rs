//! Suggests changes to the policy, from the calls that reviewers have judged and the calls that ran while their agent
//! was observed. The gate never applies a suggestion itself.
//!
//! This file and `threshold` loosen the checks that a tool already has. `first_checks` drafts checks for a tool that has
//! none, from the calls that `observed` has collected.

mod argument_limits;
mod first_checks;
mod judged_case;
mod observed;
mod suggestion;
mod threshold;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use self::judged_case::{JudgedCase, is_one_users_own};
pub use self::observed::ObservedCalls;
pub use self::suggestion::Suggestion;
use crate::access::tenants::VisibleTenants;
use crate::access::visibility::may_see_call;
use crate::base::ids::ActionId;
use crate::model::action::Action;
use crate::model::call::Call;
use crate::model::caller::Caller;
use crate::policy::{ArgumentRules, Policy, Tool};
use crate::report::stats::load_stats;
use crate::state::record_key;
use crate::state::records::{RecordError, Records};
use crate::values::destination::{Destination, DestinationList, Purpose, ValueKind};

/// The number of legitimate calls that must support a looser list or threshold. Fewer could be a coincidence.
const MIN_AGREEING: usize = 3;

/// Returns suggestions based on each tenant's latest judged actions of each tool, as far as the caller may see them.
pub fn suggest_policy_changes(
    policy: &Policy,
    caller: &Caller,
    tenants: &VisibleTenants,
    records: &dyn Records,
) -> Result<Vec<Suggestion>, RecordError> {
    let (mut suggestions, stats) = (Vec::new(), load_stats(policy, &VisibleTenants::All, records)?);
    for tool in policy.tools() {
        // Each suggestion loosens a list or a rule, or answers a miss. Loading the judged actions is the slow part, so
        // it is skipped for a tool that has none of those.
        let has_no_miss = stats.0.get(&tool.name).is_some_and(|tally| tally.misses == 0);
        if tool.arguments.is_empty() && tool.rules.is_empty() && has_no_miss {
            continue;
        }
        let cases = load_cases(tool, tenants, records, |call| may_see_call(policy, caller, call))?;
        suggestions.extend(suggest_from_cases(tool, &cases, records)?);
    }
    Ok(suggestions)
}

/// What `trainstop suggest` proposes for one tool.
pub struct ToolDraft {
    pub tool: String,
    /// The changes, which must be made together or not at all.
    pub suggestions: Vec<Suggestion>,
    /// The reason why no checks were drafted, if the tool was observed and each of its calls will still ask.
    pub why_it_asks: Option<String>,
}

/// Drafts changes to each tool from every tenant's judged and observed calls, for someone who holds the store's key.
pub fn draft_policy_changes(
    policy: &Policy,
    observed: &ObservedCalls,
    records: &dyn Records,
) -> Result<Vec<ToolDraft>, RecordError> {
    let mut drafts = Vec::new();
    for tool in policy.tools() {
        let (mut cases, usage) = (load_cases(tool, &VisibleTenants::All, records, |_| true)?, observed.of(tool));
        let unjudged = usage.iter().flat_map(|usage| &usage.latest).filter(|action| action.is_legitimate.is_none());
        cases.extend(unjudged.filter_map(|action| JudgedCase::of(tool, action)));
        let mut suggestions = suggest_from_cases(tool, &cases, records)?;
        let mut why_it_asks = None;
        match usage.map(|usage| first_checks::draft(policy, tool, usage)) {
            Some(Ok(checks)) => suggestions.extend(checks),
            Some(Err(why)) => why_it_asks = Some(why).filter(|_| tool.approval_required),
            None => {}
        }
        drafts.push(ToolDraft { tool: tool.name.clone(), suggestions, why_it_asks });
    }
    Ok(drafts)
}

fn suggest_from_cases(tool: &Tool, all: &[JudgedCase], records: &dyn Records) -> Result<Vec<Suggestion>, RecordError> {
    let has_tenants = all.iter().any(|case| case.tenant.is_some())
        || record_key::tenants_counted_apart(&tool.name).load(records)?.is_some();
    let mut suggestions = Vec::new();
    for tenant in BTreeSet::from_iter(all.iter().map(|case| case.tenant.as_deref())) {
        let basis = SuggestionBasis { tool, tenant, all, has_tenants };
        suggestions.extend(tool.arguments.iter().flat_map(|argument| suggest_list_entries(&basis, argument)));
        suggestions.extend(tool.rules.iter().flat_map(|rule| threshold::suggestions(&basis, rule)));
        suggestions.extend(suggest_missing_lists(&basis));
    }
    Ok(suggestions)
}

/// The data from which one tenant's suggestions for one tool are made.
struct SuggestionBasis<'a> {
    tool: &'a Tool,
    tenant: Option<&'a str>,
    /// The judged actions of every tenant that the caller may see. A list in the policy applies to all tenants, so any
    /// tenant's action can rule out a new entry.
    all: &'a [JudgedCase],
    /// Whether any tenant has called the tool.
    has_tenants: bool,
}

impl SuggestionBasis<'_> {
    fn tenant_cases(&self) -> impl Iterator<Item = &JudgedCase> {
        self.all.iter().filter(|case| case.tenant.as_deref() == self.tenant)
    }

    fn suggest_list(&self, keys: &[&str], value: Value, why: &str, evidence: Vec<ActionId>) -> Suggestion {
        let reach = if self.tenant.is_some() { " The list would apply to every tenant." } else { "" };
        Suggestion::new(self.tool, keys, value, format!("{why}{reach}"), evidence).for_tenant(self.tenant)
    }
}

/// Loads the tenants' judged actions of one tool. Returns nothing if the caller may not see one of the actions, because
/// that action could rule out a suggestion.
fn load_cases(
    tool: &Tool,
    tenants: &VisibleTenants,
    records: &dyn Records,
    may_see: impl Fn(&Call) -> bool,
) -> Result<Vec<JudgedCase>, RecordError> {
    let mut ids = BTreeSet::new();
    for tenant in tenants.list_owners(&record_key::judged_tenants(&tool.name), records)? {
        ids.extend(record_key::judged_actions(&tool.name, tenant.as_deref()).load(records)?.unwrap_or_default());
    }
    let mut cases = Vec::new();
    for id in ids {
        let is_wanted = |action: &Action| !action.is_erased && tenants.includes(action.call.run.tenant.as_deref());
        let Some(action) = records.action(id)?.filter(is_wanted) else { continue };
        if !may_see(&action.call) {
            return Ok(Vec::new());
        }
        cases.extend(JudgedCase::of(tool, &action));
    }
    Ok(cases)
}

/// Suggests adding a value to an argument's list, if the list keeps objecting to the value and reviewers keep finding
/// those calls legitimate.
fn suggest_list_entries(basis: &SuggestionBasis<'_>, argument: &ArgumentRules) -> Vec<Suggestion> {
    // A list does not look at currencies, so a listed amount would pass in every currency.
    if argument.kind == ValueKind::Amount
        && !threshold::currency_paths(basis.tool, &argument.name, basis.all).is_empty()
    {
        return Vec::new();
    }
    let (mut wanted, mut refused) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for case in basis.all {
        for place in case.destinations.get(&argument.name).into_iter().flatten() {
            if !case.is_legitimate {
                refused.push(&place.destination);
            } else if let Some(entry) = place.missing_entry.as_ref().filter(|_| case.tenant.as_deref() == basis.tenant)
            {
                wanted.entry(entry).or_default().push((case, &place.destination));
            }
        }
    }
    let suggestion = |((key, pattern), places): (&(&str, String), Vec<(&JudgedCase, &Destination)>)| {
        let mut ids = Vec::from_iter(places.iter().map(|(case, _)| case.id));
        ids.dedup();
        let mut list = DestinationList::new(Purpose::Permit);
        list.add(argument.kind, pattern, &argument.base).ok().filter(|()| ids.len() >= MIN_AGREEING)?;
        let is_right = places.iter().all(|(_, it)| list.contains(it)) && !refused.iter().any(|it| list.contains(it));
        let why = if places.iter().all(|(case, _)| case.is_judged) {
            format!("Reviewers judged all {} calls with this value to be legitimate.", ids.len())
        } else if is_one_users_own(places.iter().map(|(case, _)| *case), basis.all) {
            return None;
        } else {
            format!("{} calls had this value, and none was judged wrong.", ids.len())
        };
        let links = (argument.kind == ValueKind::Text).then_some("links");
        let keys = Vec::from_iter(["arguments", argument.name.as_str()].into_iter().chain(links).chain([*key]));
        is_right.then(|| basis.suggest_list(&keys, json!([pattern]), &why, ids))
    };
    wanted.into_iter().filter_map(suggestion).collect()
}

/// Suggests an `allow` list for an argument that has no list. The suggestion is made when a sampled call was labelled
/// as wrong, and it went to an address that no legitimate call used.
fn suggest_missing_lists(basis: &SuggestionBasis<'_>) -> Vec<Suggestion> {
    let mut found = BTreeMap::new();
    for miss in basis.tenant_cases().filter(|case| case.is_sampled && !case.is_legitimate) {
        for (key @ (name, kind), addresses) in &miss.unlisted {
            let legitimate =
                basis.all.iter().filter(|it| it.is_legitimate && it.is_judged).filter_map(|it| it.unlisted.get(key));
            let legitimate = BTreeSet::from_iter(legitimate.flatten().flatten());
            if !addresses.iter().all(|address| address.as_ref().is_some_and(|it| legitimate.contains(it))) {
                found.entry(name).or_insert((json!({ "kind": kind, "allow": legitimate }), Vec::new())).1.push(miss.id);
            }
        }
    }
    let why = "A call that was labelled wrong went to an address that no legitimate call used, and this argument has no list.";
    let suggestion = |(name, (value, ids)): (&String, _)| basis.suggest_list(&["arguments", name], value, why, ids);
    found.into_iter().map(suggestion).collect()
}
