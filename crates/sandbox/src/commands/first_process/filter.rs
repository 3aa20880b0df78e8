//! Filters the system calls with which a process could go on working during a pause, or avoid one.

use std::collections::BTreeMap;
use std::io;

use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// On x86-64, the x32 ABI has a second number for each call, with this bit set.
const X32_BIT: i64 = 0x4000_0000;

pub(super) fn apply() -> io::Result<()> {
    for program in programs().map_err(io::Error::other)? {
        seccompiler::apply_filter(&program).map_err(io::Error::other)?;
    }
    Ok(())
}

fn programs() -> Result<[BpfProgram; 2], BackendError> {
    // The kernel works through an io_uring's queue, which can rename and link files, while its owner is stopped. Programs
    // take this error to mean an older kernel, and use ordinary calls.
    let no_rings = answer(libc::SYS_io_uring_setup, Vec::new(), libc::ENOSYS)?;
    // A process that is not dumpable cannot be traced, and so cannot be paused. Programs such as gpg-agent exit if they
    // cannot become one, so the call succeeds and does nothing.
    let option = libc::PR_SET_DUMPABLE.cast_unsigned().into();
    let sets_dumpable = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, option)?;
    Ok([no_rings, answer(libc::SYS_prctl, vec![SeccompRule::new(vec![sets_dumpable])?], 0)?])
}

/// Returns a program that skips `call` if it meets the rules, and gives `errno` as its outcome.
fn answer(call: i64, rules: Vec<SeccompRule>, errno: i32) -> Result<BpfProgram, BackendError> {
    let mut calls = BTreeMap::from([(call, rules.clone())]);
    if cfg!(target_arch = "x86_64") {
        calls.insert(call | X32_BIT, rules);
    }
    let action = SeccompAction::Errno(errno.cast_unsigned());
    SeccompFilter::new(calls, SeccompAction::Allow, action, std::env::consts::ARCH.try_into()?)?.try_into()
}
