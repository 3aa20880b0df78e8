"""What the gate answers with."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Action:
    """One proposed call. In `arguments` and `result`, a number that is no integer is a `Decimal`."""

    id: str
    action_id: str | None
    tool: str
    status: str
    reason: str
    message: str
    """What happened and what to do next, in words for a model."""
    arguments: dict[str, Any] = field(repr=False)
    result: Any = field(repr=False)
    replayed: bool
    approval_url: str | None
    may_run: bool
    """This answer, and no other, tells the caller to run its own tool with `arguments`, and then to report."""
    raw: Mapping[str, Any] = field(repr=False)
    """The whole answer, as the HTTP API describes it."""


@dataclass(frozen=True, kw_only=True)
class Tool:
    """A tool that the agent may use. `run_by` is "caller" if the gate only permits it, and does not run it."""

    name: str
    description: str | None
    risk: str
    approval_required: bool
    schema: dict[str, Any] | None
    run_by: str | None


@dataclass(frozen=True, kw_only=True)
class Run:
    """One task or conversation. Give `token` to the agent's `Gate`."""

    id: str
    token: str = field(repr=False)


def read_action(answer: Any) -> Action:
    return _action(answer, may_run=False)


def read_verdict(answer: Any) -> Action:
    """Only a proposal or a resume can permit: looking at a running action gives the same three values."""
    permits = answer["status"] == "executing" and answer["replayed"] is False and answer.get("run_by") == "caller"
    return _action(answer, may_run=permits)


def read_page(answer: Any) -> tuple[list[Action], str | None]:
    return [read_action(item) for item in answer["items"]], answer["next_cursor"]


def read_tools(answer: Any) -> list[Tool]:
    return [
        Tool(
            name=item["name"],
            description=item["description"],
            risk=item["risk"],
            approval_required=item["approval_required"],
            schema=item["schema"],
            run_by=item.get("run_by"),
        )
        for item in answer["items"]
    ]


def read_run(answer: Any) -> Run:
    return Run(id=answer["run_id"], token=answer["token"])


def _action(answer: Any, *, may_run: bool) -> Action:
    return Action(
        id=answer["id"],
        action_id=answer["action_id"],
        tool=answer["tool"],
        status=answer["status"],
        reason=answer["reason"],
        message=answer["message"],
        arguments=answer["arguments"],
        result=answer["result"],
        replayed=answer["replayed"],
        approval_url=(answer["approval"] or {}).get("url"),
        may_run=may_run,
        raw=answer,
    )
