//! Tests budgets: an action reserves its cost, which is then either spent or released.

use std::cell::Cell;
use std::sync::Arc;

use serde_json::{Value, json};
use trainstop_core::decide::Resolution;
use trainstop_core::model::approval::Choice;
use trainstop_core::report::budgets::budget_balances;
use trainstop_core::state::records::{RawKey, RecordError, StoredEntry};
use trainstop_core::state::selector::SubjectSelector;
use trainstop_core::*;

use crate::rig::*;

const OVER: &str = "denied/budget_exceeded";
const INVALID: &str = "denied/invalid_cost";
const COST: &str = r#"cost: { spend: "{args.amount}" }"#;

fn with_budget(budget: &str) -> Rig {
    let asked = format!("  asked: {{ risk: external, {COST} }}\nbudgets: {{ spend: {budget} }}");
    with_unattended_tool(COST, &asked)
}

fn pay(rig: &mut Rig, run: &Arc<Run>, amount: impl Into<Value>) -> String {
    verdict(&rig.call(run, "it", json!({ "amount": amount.into() })))
}

fn left(rig: &Rig) -> String {
    budget_balances(&rig.policy, &"ann".into(), &SubjectSelector::default(), rig, rig.now).unwrap()[0].left.to_string()
}

#[test]
fn costs_are_exact_and_never_assumed() {
    let mut rig = with_budget("{ limit: 0.3, per: all }");
    let run = rig.run();
    for odd in [json!(null), json!(-0.1), json!("ten"), json!("1e-1"), json!([0.1]), json!(true)] {
        assert_eq!(pay(&mut rig, &run, odd), INVALID);
    }
    assert_eq!(verdict(&rig.call(&run, "it", json!({}))), INVALID);
    assert_eq!(
        [json!(0.1), json!("0.10"), exact("1e-1"), exact("1e-300"), json!(0)].map(|amount| pay(&mut rig, &run, amount)),
        [RAN, RAN, RAN, OVER, RAN]
    );
}

#[test]
fn each_per_keeps_its_own_accounts() {
    type Change = fn(&mut Run);
    let others: [(&str, Change, u32); 5] = [
        ("run", |_| {}, 1),
        ("agent", |run| (run.agent, run.host) = ("other-bot".into(), None), 1),
        ("user", |run| run.user = Some("another".into()), 1),
        ("tenant", |run| run.tenant = Some("globex".into()), 1),
        ("resource", |_| {}, 2),
    ];
    for per in ["run", "agent", "user", "tenant", "resource", "all"] {
        for (differs, change, ticket) in others {
            let mut rig = with_unattended_tool(
                r#"resource: "t:{args.id}", cost: { spend: 1 }"#,
                &format!("budgets: {{ spend: {{ limit: 1, per: {per} }} }}"),
            );
            let first = rig.run_as(|run| run.tenant = Some("acme".into()));
            let second = rig.run_as(|run| {
                run.tenant = Some("acme".into());
                change(run);
            });
            assert_eq!([1, 1].map(|ticket| verdict(&rig.call(&first, "it", json!({ "id": ticket })))), [RAN, OVER]);
            let is_apart = per == "run" || per == differs || ["resource", "user"].contains(&per) && differs == "tenant";
            assert_eq!(
                verdict(&rig.call(&second, "it", json!({ "id": ticket }))),
                if is_apart { RAN } else { OVER },
                "per {per}, other {differs}"
            );
        }
    }
    for per in ["user", "tenant"] {
        assert_eq!(
            pay(&mut with_budget(&format!("{{ limit: 9, per: {per} }}")), &Arc::new(Run::standing("bot")), 1),
            INVALID
        );
    }
}

#[test]
fn each_ending_keeps_the_cost_or_gives_it_back() {
    type Ending = fn(&mut Rig, ActionId);
    fn sent(rig: &mut Rig, action: ActionId, outcome: Outcome) {
        rig.vote(action, "ann", Choice::Approve).unwrap();
        assert_eq!(verdict(&rig.resume(action)), "executing/approved", "its own reservation does not count against it");
        rig.settle(action, outcome).unwrap();
    }
    fn resolved(rig: &mut Rig, action: ActionId, resolution: Resolution) {
        sent(rig, action, Outcome::Unknown(String::new()));
        rig.resolve(action, "ann", resolution).unwrap();
    }
    let endings: [(Ending, &str); 14] = [
        (|_, _| {}, "20"),
        (|rig, action| drop(rig.vote(action, "ann", Choice::Reject)), "100"),
        (|rig, action| drop(rig.vote(action, "ann", Choice::Revise)), "100"),
        (|rig, action| drop(rig.edit(action, "ann", json!({ "amount": 90 }))), "10"),
        (|rig, action| drop(rig.edit(action, "ann", json!({ "amount": 101 }))), "20"),
        (|rig, action| drop([rig.cancel(action), rig.cancel(action)]), "100"),
        (|rig, action| drop((rig.wait(3600), rig.resume(action))), "100"),
        (|rig, action| sent(rig, action, success()), "20"),
        (|rig, action| sent(rig, action, Outcome::ToolError(Json::of(&json!(1)).into())), "20"),
        (|rig, action| sent(rig, action, Outcome::Refused(String::new())), "100"),
        (|rig, action| sent(rig, action, Outcome::Unknown(String::new())), "20"),
        (|rig, action| resolved(rig, action, Resolution::Completed), "20"),
        (|rig, action| resolved(rig, action, Resolution::Failed), "100"),
        (|rig, action| drop((resolved(rig, action, Resolution::Failed), rig.settle(action, success()))), "20"),
    ];
    for (number, (end, expected)) in endings.into_iter().enumerate() {
        let mut rig = with_budget("{ limit: 100, per: all }");
        let run = rig.run();
        let action = id(&rig.call(&run, "asked", json!({ "amount": 80 })));
        end(&mut rig, action);
        assert_eq!(left(&rig), expected, "ending {number}");
    }
}

#[test]
fn a_call_with_two_costs_takes_both_or_neither() {
    let mut rig = with_unattended_tool(
        r#"cost: { a: 1, b: "{args.amount}" }"#,
        "budgets: { a: { limit: 5, per: all }, b: { limit: 5, per: all } }",
    );
    let run = rig.run();
    assert_eq!((pay(&mut rig, &run, 6), left(&rig)), (OVER.into(), "5".into()));
}

#[test]
fn a_window_slides_and_a_standing_run_s_spending_ages_out() {
    let mut rig = with_budget("{ limit: 10, per: all, window_seconds: 100 }");
    let run = rig.run();
    for (wait, amount, expected) in [
        (0, 6, RAN),
        (60, 4, RAN),
        (39, 1, OVER),
        (1, 7, OVER),
        (0, 6, RAN),
        (59, 1, OVER),
        (1, 4, RAN),
        (100, 10, RAN),
    ] {
        rig.wait(wait);
        assert_eq!(pay(&mut rig, &run, amount), expected, "{amount} after {wait}");
    }
    let mut rig = with_budget("{ limit: 1, per: run }");
    let runs = [rig.run(), Arc::new(Run::standing("bot"))];
    assert_eq!(runs.each_ref().map(|run| pay(&mut rig, run, 1)), [RAN, RAN]);
    rig.wait(24 * 3600);
    assert_eq!(runs.each_ref().map(|run| pay(&mut rig, run, 1)), [OVER, RAN]);
}

#[test]
fn spends_that_are_close_together_share_a_row_and_none_leaves_the_window_early() {
    // A bucket of this window lasts 10 seconds.
    let mut rig = with_budget("{ limit: 100, per: all, window_seconds: 100000 }");
    let run = rig.run();
    (0..100).for_each(|_| drop((pay(&mut rig, &run, 1), rig.wait(1))));
    let rows = rig.entries.keys().filter(|key| key.name.starts_with("budget/")).count();
    assert!(rows <= 12, "{rows}");
    rig.wait(100_000 - 100);
    for seconds_since_first_left in 0..=110 {
        let balances = budget_balances(&rig.policy, &"ann".into(), &SubjectSelector::default(), &rig, rig.now).unwrap();
        let left: i64 = balances[0].left.to_string().parse().unwrap();
        let exact = (seconds_since_first_left + 1).min(100);
        assert!((exact - 10..=exact).contains(&left), "{left} is left, and {exact} would be exact");
        rig.wait(1);
    }
}

#[test]
fn a_window_does_not_rescan_its_history() {
    struct Counting<'a>(&'a Rig, Cell<usize>);
    impl Records for Counting<'_> {
        fn action(&self, id: ActionId) -> Result<Option<Action>, RecordError> {
            self.0.action(id)
        }

        fn entry(&self, key: &RawKey) -> Result<Option<StoredEntry>, RecordError> {
            self.1.set(self.1.get() + 1);
            self.0.entry(key)
        }
    }
    let mut rig = with_budget("{ limit: 1000, per: all, window_seconds: 2000 }");
    let run = rig.run();
    (0..1000).for_each(|_| drop((pay(&mut rig, &run, 1), rig.wait(1))));
    for (wait, expected, max_lookups) in [(0, "0", 3), (1699, "700", 26), (300, "1000", 2)] {
        rig.wait(wait);
        let counting = Counting(&rig, Cell::new(0));
        let balances =
            budget_balances(&rig.policy, &"ann".into(), &SubjectSelector::default(), &counting, rig.now).unwrap();
        assert_eq!(balances[0].left.to_string(), expected);
        assert!(counting.1.get() <= max_lookups, "{}", counting.1.get());
    }
}

#[test]
fn each_currency_has_its_limit_in_major_units() {
    let keys = format!(
        r#"{COST}, arguments: {{ amount: {{ kind: amount, currency: "{{args.currency}}", minor_units: true }} }}"#
    );
    let mut rig = with_unattended_tool(&keys, "budgets: { spend: { limit: { USD: 200.00, JPY: 20000 }, per: all } }");
    let run = rig.run();
    let mut pay =
        |amount: Value, currency: Value| rig.call(&run, "it", json!({ "amount": amount, "currency": currency }));
    for (currency, shown) in [("usd", "$150.00 USD"), ("JPY", "¥15000 JPY")] {
        assert_eq!(pay(json!(15000), json!(currency)).unwrap().action.call.amounts["amount"], shown);
        assert_eq!(
            [5001, 5000].map(|amount| verdict(&pay(json!(amount), json!(currency.to_uppercase())))),
            [OVER, RAN]
        );
    }
    assert_eq!(
        [json!("EUR"), json!("dollars"), json!(null)].map(|currency| verdict(&pay(json!(1), currency))),
        [INVALID; 3]
    );
    assert_eq!(verdict(&pay(json!(0.5), json!("USD"))), "denied/destination_not_allowed");
}

#[test]
fn a_person_who_is_kept_to_a_tenant_sees_only_its_budgets() {
    let rig = with_unattended_tool(
        "cost: { a: 1, b: 1 }",
        "budgets: { a: { limit: 5, per: all }, b: { limit: 5, per: tenant } }",
    );
    let seen = |person: &str, tenant: &str| {
        let balances = budget_balances(
            &rig.policy,
            &person.into(),
            &SubjectSelector { tenant: Some(tenant.into()), ..SubjectSelector::default() },
            &rig,
            rig.now,
        );
        balances.unwrap().iter().map(|balance| balance.account.budget.clone()).collect::<String>()
    };
    assert_eq!([seen("ann", "globex"), seen("acme-lead", "acme"), seen("acme-lead", "globex")], ["ab", "b", ""]);
}

#[test]
fn a_cost_that_could_never_work_is_an_error_at_load() {
    let budgets = "budgets: { plain: { limit: 1, per: all }, each: { limit: 1, per: resource }, money: { limit: { USD: 1 }, per: all } }";
    let cases = [
        ("plian: 1", "did you mean `plain`?"),
        ("plain: -1", "not an amount"),
        (r#"plain: "{args.amuont}""#, "unknown argument"),
        (r#"plain: "{args.amount}0""#, "one argument"),
        ("each: 1", "has none"),
        (r#"money: "{args.amount}""#, "by currency"),
    ];
    cases.iter().for_each(|(cost, expected)| assert_tool_error(&format!("cost: {{ {cost} }}"), budgets, expected));
    for (limit, expected) in
        [("1,000", "not an amount"), ("{ US: 1 }", "not a currency"), ("1234567.1234567891", "in quotes")]
    {
        assert_error(&format!("{POLICY}budgets:\n  b:\n    per: all\n    limit: {limit}\n"), "limit:", expected);
    }
}

#[test]
fn an_approved_call_may_take_all_that_it_reserved() {
    let mut rig = with_budget("{ limit: 10, per: all }");
    let run = rig.run();
    let action = id(&rig.call(&run, "asked", json!({ "amount": 10 })));
    rig.vote(action, "ann", Choice::Approve).unwrap();
    assert_eq!(verdict(&rig.resume(action)), "executing/approved");
}

#[test]
fn spending_from_before_a_budget_had_a_window_ages_out_no_sooner_than_the_rest() {
    for (wait, expected) in [(99, OVER), (100, RAN)] {
        let mut rig = with_budget("{ limit: 10, per: all }");
        let run = rig.run();
        assert_eq!(pay(&mut rig, &run, 6), RAN);
        rig.policy = with_budget("{ limit: 10, per: all, window_seconds: 100 }").policy;
        rig.wait(wait);
        assert_eq!([4, 1].map(|amount| pay(&mut rig, &run, amount)), [RAN, expected], "after {wait}");
    }
}
