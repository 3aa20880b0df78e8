//! Tests publishing a policy to the store, which decides the policy that is in force.

use std::sync::Arc;

use trainstop_core::decide::PublishCause;
use trainstop_core::state::record_key;
use trainstop_core::state::rollout::{FileAge, FileComparison};
use trainstop_core::*;

use crate::rig::*;

/// Publishes a policy. Returns whether that policy is now in force, the store's policy generation, and its count of
/// reloads.
fn publish(rig: &mut Rig, text: &str, cause: PublishCause) -> (bool, u64, u64) {
    let policy = Arc::new(compile(text).unwrap());
    rig.decide(Command::PublishPolicy { policy: policy.clone(), cause }).unwrap();
    let latest = record_key::published_policy().load(rig).unwrap().unwrap();
    (latest.digest == policy.digest(), latest.generation, latest.reloads)
}

#[test]
fn only_a_new_text_is_a_new_generation_and_a_node_that_joins_brings_none() {
    let (mut rig, other, reload) = (Rig::new(), edited("600", "60"), || PublishCause::Reload { by: None, over: None });
    assert_eq!(publish(&mut rig, POLICY, PublishCause::Join), (true, 1, 0));
    assert_eq!(publish(&mut rig, &other, PublishCause::Join), (false, 1, 0));
    assert_eq!(publish(&mut rig, POLICY, reload()), (true, 1, 1));
    assert_eq!(publish(&mut rig, &other, reload()), (true, 2, 2));
}

#[test]
fn pins_that_a_reload_has_overtaken_do_not_bring_the_old_policy_back() {
    let mut rig = Rig::new();
    let old = rig.policy.digest();
    rig.reload(&edited("600", "60"));
    assert_eq!(publish(&mut rig, POLICY, PublishCause::ToolsPinned(old)), (false, 1, 1));
}

#[test]
fn of_two_nodes_that_compared_their_files_with_one_generation_only_the_first_publishes() {
    let (mut rig, other) = (Rig::new(), edited("600", "60"));
    assert_eq!(publish(&mut rig, POLICY, PublishCause::Rollout { over: 0 }), (true, 1, 0));
    assert_eq!(publish(&mut rig, &other, PublishCause::Rollout { over: 0 }), (false, 1, 0));
    assert_eq!(publish(&mut rig, &other, PublishCause::Rollout { over: 1 }), (true, 2, 0));
    assert_eq!(publish(&mut rig, POLICY, PublishCause::Reload { by: None, over: Some(1) }), (false, 2, 0));
    assert_eq!(publish(&mut rig, POLICY, PublishCause::RereadSecrets), (false, 2, 0));
    assert_eq!(publish(&mut rig, &other, PublishCause::RereadSecrets), (true, 2, 1));
}

#[test]
fn a_file_is_old_if_the_store_has_its_text_in_an_earlier_generation() {
    let (mut rig, second) = (Rig::new(), edited("600", "60"));
    rig.reload(POLICY);
    rig.reload(&second);
    let age = |text: &str| FileComparison::load(&compile(text).unwrap(), &rig).unwrap().age;
    let commented = format!("# A comment.\n{POLICY}");
    assert_eq!([POLICY, &second, &commented].map(age), [FileAge::Replaced, FileAge::InForce, FileAge::New]);
}
