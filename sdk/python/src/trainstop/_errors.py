"""What the package raises."""

from ._values import Action


class GateError(Exception):
    """The gate gave no verdict.

    `reason` is the gate's own, or `unreachable`, `invalid_answer` or `not_reported`. After those three and
    `unavailable` the call may have run, so repeat it only with the same `action_id`.
    """

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}"


class NotCompleted(Exception):
    """A gated function has no result to give. `action.status` says why."""

    def __init__(self, action: Action) -> None:
        super().__init__(action)
        self.action = action

    def __str__(self) -> str:
        return self.action.message
