//! Defines the risk tiers, statuses and reasons of the action lifecycle. Their words are stored and published, so they
//! must never change.

use crate::base::words::words;

words! {
    /// The place of an action in its lifecycle.
    pub enum Status {
        // A check refused the call.
        Denied = "denied",
        // A reviewer must decide.
        WaitingApproval = "waiting_approval",
        // Enough reviewers have approved, and the call has not run yet.
        Approved = "approved",
        // A reviewer refused the call, or asked for changes.
        Rejected = "rejected",
        // The time for approving and dispatching the call ran out.
        Expired = "expired",
        // Someone withdrew the action, or a reviewer's edit replaced it.
        Cancelled = "cancelled",
        // Something changed after the proposal, such as the policy, so the call may no longer run.
        Blocked = "blocked",
        // The call has been dispatched, and has no outcome yet.
        Executing = "executing",
        Completed = "completed",
        Failed = "failed",
        // The call was sent, and the gate cannot tell whether it took effect.
        Unknown = "unknown",
        // The call completed, and was later undone.
        RolledBack = "rolled_back",
    }
}

impl Status {
    /// Returns whether the action has not been dispatched yet and still may be.
    pub const fn is_pending(self) -> bool {
        match self {
            Self::WaitingApproval | Self::Approved => true,
            Self::Denied
            | Self::Rejected
            | Self::Expired
            | Self::Cancelled
            | Self::Blocked
            | Self::Executing
            | Self::Completed
            | Self::Failed
            | Self::Unknown
            | Self::RolledBack => false,
        }
    }

    /// Returns whether the action is pending or executing. An `unknown` action is not open.
    pub fn is_open(self) -> bool {
        self.is_pending() || self == Self::Executing
    }
}

words! {
    /// A stable code that says why an action has its status, or why a check objected.
    pub enum Reason {
        // A check gives one of these reasons when it holds or denies a call.
        Halted = "halted",
        UnknownTool = "unknown_tool",
        ToolChanged = "tool_changed",
        OutOfScope = "out_of_scope",
        SchemaViolation = "schema_violation",
        RetryAfterRejection = "retry_after_rejection",
        RepeatedCall = "repeated_call",
        DestinationNotAllowed = "destination_not_allowed",
        UncheckedMarkup = "unchecked_markup",
        UncheckedBody = "unchecked_body",
        MalformedRequest = "malformed_request",
        NotConfined = "not_confined",
        OutsideProject = "outside_project",
        RuleMatched = "rule_matched",
        UntrustedSource = "untrusted_source",
        SecretInArgument = "secret_in_argument",
        ReaderNotAllowed = "reader_not_allowed",
        VerificationFailed = "verification_failed",
        ResourceBusy = "resource_busy",
        IllegalTransition = "illegal_transition",
        BudgetExceeded = "budget_exceeded",
        InvalidCost = "invalid_cost",
        RollbackUnavailable = "rollback_unavailable",
        CheckError = "check_error",
        CheckTimeout = "check_timeout",
        // These reasons describe an approval, or say why a pending action ended without running.
        ApprovalRequired = "approval_required",
        Approved = "approved",
        RejectedByReviewer = "rejected_by_reviewer",
        RevisionRequested = "revision_requested",
        ApprovalExpired = "approval_expired",
        CancelledByUser = "cancelled_by_user",
        Superseded = "superseded",
        ActionChanged = "action_changed",
        PolicyChanged = "policy_changed",
        TargetChanged = "target_changed",
        ReviewerNotAuthorized = "reviewer_not_authorized",
        TokenRevoked = "token_revoked",
        // These reasons say why a call ran without approval, or how a dispatched call ended.
        AutoAllowed = "auto_allowed",
        PolicyAllowed = "policy_allowed",
        Observed = "observed",
        Resolved = "resolved",
        UpstreamUnreachable = "upstream_unreachable",
        UpstreamRefused = "upstream_refused",
        UpstreamError = "upstream_error",
        CredentialUnavailable = "credential_unavailable",
        SignInRequired = "sign_in_required",
        ToolError = "tool_error",
        NotReported = "not_reported",
        OutcomeUnknown = "outcome_unknown",
        RolledBack = "rolled_back",
    }
}

words! {
    /// How much harm a call of the tool could do. A `read` changes nothing, a `staged` call makes a draft, a
    /// `reversible` call can be rolled back, and an `external` call has an effect that the gate cannot undo. A
    /// `critical` call always needs approval from a strongly authenticated reviewer.
    pub enum Risk {
        Read = "read",
        Staged = "staged",
        Reversible = "reversible",
        External = "external",
        Critical = "critical",
    }
}
