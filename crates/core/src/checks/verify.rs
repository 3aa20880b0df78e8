//! The `verify:NAME` checks: the gate reads from the system of record (the real system that holds the data), and the
//! verifier's `expect` condition must be true of the result. A read that fails or times out denies the call.

use serde_json::Value;

use super::Objection;
use crate::checks::ReadResult;
use crate::model::finding::Finding;
use crate::model::status::Reason;
use crate::policy::{Bindings, Verifier};

pub(crate) fn finding(verifier: &Verifier, read_result: &ReadResult, bindings: Bindings<'_>) -> Finding {
    let subject = format!("The verifier `{}`", verifier.name);
    let data = match read_result {
        // A command that exits with a failure, such as a test run, is a valid answer if the verifier looks at
        // `exit_code`. For any other verifier it is a failed read.
        ReadResult::Exited(data) if verifier.expect.reads_result_field("exit_code") => Ok(data),
        other => require_data(other, &subject),
    };
    let judged = data.and_then(|data| match verifier.expect.evaluate(bindings, Some(data)) {
        Ok(true) => Ok(()),
        Ok(false) => {
            let message = format!("{subject} found that the call does not agree with the system of record. Check the facts, or tell the user.");
            Err(Objection::deny(Reason::VerificationFailed, message))
        }
        Err(fault) => Err(Objection::evaluation_failed(&subject, &fault)),
    });
    Finding::new(verifier.check_name(), judged)
}

/// Returns the data from one of the gate's own reads, or the denial for a read that failed. `subject` starts the
/// denial's message, as in "The workflow".
pub(super) fn require_data<'a>(read_result: &'a ReadResult, subject: &str) -> Result<&'a Value, Objection> {
    match read_result {
        ReadResult::Data(data) => Ok(data),
        ReadResult::Exited(_) | ReadResult::Error(_) | ReadResult::Failed => Err(Objection::deny(
            Reason::CheckError,
            format!("{subject} could not read the system of record. Check the arguments, or propose it again later."),
        )),
        ReadResult::TimedOut => Err(Objection::deny(
            Reason::CheckTimeout,
            format!("{subject} got no answer from the system of record in time. Propose it again later."),
        )),
    }
}

/// Returns the denial for a call whose resource is being changed by another action, so that no read of it is reliable.
pub(crate) fn resource_busy() -> Objection {
    Objection::deny(
        Reason::ResourceBusy,
        "Another action is changing this resource, or may have. Propose it again once that is settled.",
    )
}
