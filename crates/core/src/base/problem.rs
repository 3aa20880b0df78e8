//! Defines the error that a caller gets when its request is wrong or the gate cannot handle it. A denied call is not
//! such an error: it is an ordinary answer with the status `denied`.

/// The reason that the gate could not carry out a request.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{detail}")]
pub struct Problem {
    /// The stable code that programs should test.
    pub kind: ProblemKind,
    /// An explanation for people and models. Its wording may change.
    pub detail: String,
}

impl Problem {
    /// Returns the problem for an action that does not exist or that the caller may not see. Both cases get the same
    /// answer, so that a caller cannot find out which ids exist.
    pub fn no_such_action() -> Self {
        ProblemKind::NotFound.because("There is no such action, or it is not yours to see.")
    }
}

crate::base::words::words! {
    /// A stable code that says why a request was refused.
    pub enum ProblemKind {
        InvalidRequest = "invalid_request",
        InvalidPolicy = "invalid_policy",
        Unauthenticated = "unauthenticated",
        Forbidden = "forbidden",
        ReviewerNotAuthorized = "reviewer_not_authorized",
        SelfApprovalNotAllowed = "self_approval_not_allowed",
        AuthenticationStale = "authentication_stale",
        NotFound = "not_found",
        ActionChanged = "action_changed",
        AlreadyDecided = "already_decided",
        ApprovalExpired = "approval_expired",
        FingerprintMismatch = "fingerprint_mismatch",
        ResourceBusy = "resource_busy",
        RollbackConflict = "rollback_conflict",
        RollbackUnavailable = "rollback_unavailable",
        RollbackWindowClosed = "rollback_window_closed",
        RunConflict = "run_conflict",
        PolicyChanged = "policy_changed",
        TooLarge = "too_large",
        TooManyRequests = "too_many_requests",
        Unavailable = "unavailable",
    }
}

impl ProblemKind {
    /// Creates a problem of this kind, with `detail` as its explanation.
    pub fn because(self, detail: impl Into<String>) -> Problem {
        Problem { kind: self, detail: detail.into() }
    }
}
