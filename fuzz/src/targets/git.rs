//! Fuzzes the parser of a git push, and the report that answers it. No git process is run.

use trainstop_git::{ReceivePackRequest, RefStatus};

use super::Target;

pub const PUSH: Target = Target {
    name: "push",
    check: push,
    seeds: &[
        "0000",
        "00820000000000000000000000000000000000000000 aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa refs/heads/mai\
         n\x00 report-status side-band-64k0000PACK",
        "0035shallow aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa\n0088aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa b\
         bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb refs/tags/v1\x00 report-status-v2 atomic push-options0064aaa\
         aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa 0000000000000000000000000000000000000000 refs/heads/x/y0000000\
         bci.skip0000PACK",
        "00b8cccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccc 0000000000000000000000000000000\
         000000000000000000000000000000000 refs/heads/old\x00report-status object-format=sha256\n0000",
    ],
};

/// Asserts that a push which parses has only commands that are written in it, that none of them can be read as
/// something else on git's command line, and that no reason for a refusal can forge a line of the report.
fn push(input: &[u8]) {
    let Ok(ReceivePackRequest::Push(push)) = ReceivePackRequest::read(&mut &*input) else { return };
    let text = String::from_utf8_lossy(input);
    assert!(!push.commands.is_empty() && push.commands.is_sorted_by(|first, second| first.name < second.name));
    for command in &push.commands {
        let [old, new] =
            [&command.old, &command.new].map(|id| id.as_ref().map_or(push.format.zero_id(), |id| id.as_str()));
        let name = command.name.as_str();
        assert!(text.contains(&format!("{old} {new} {name}")) && old.len() == new.len());
        assert!(name.starts_with("refs/") && !name.contains([':', '*', '^', ' ', '\t', '\n', '\0']));
    }
    assert!(push.options.iter().all(|option| !option.is_empty() && !option.contains(['\n', '\0'])));
    if let Some(report) = push.report(|_| RefStatus::Refused(text.to_string()), &[]) {
        assert_eq!(report.iter().filter(|byte| **byte == b'\n').count(), 1 + push.commands.len());
    }
}
