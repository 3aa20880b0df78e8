"""The OpenAI Agents SDK: the gate's tools, the gate in front of an agent's own, and pauses for approval.

A call that needs a person becomes one of the run's `interruptions`. The SDK's "approved" only asks the gate again.
"""

import copy
import json
from collections.abc import Iterable
from typing import Any

from agents import FunctionTool, ItemHelpers, RunContextWrapper, RunState, ToolApprovalItem
from agents.tool import maybe_invoke_function_tool_failure_error_function, set_function_tool_failure_error_function
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall

from . import _calls, _json, _model
from ._client import AsyncGate, Gate
from ._errors import GateError
from ._values import Action, Tool

__all__ = ["as_tools", "gate_tool", "wake"]

# An answer is left behind only when the SDK drops a call between asking about it and making it.
_MAX_EARLY_ANSWERS = 1000


def as_tools(
    gate: Gate | AsyncGate,
    listed: Iterable[Tool] | None = None,
    *,
    wait_seconds: float = 0,
    join_seconds: float = _calls.JOIN_SECONDS,
) -> list[FunctionTool]:
    """The tools that the gate runs. It blocks to list them, unless given `listed`, from `gate.tools()`."""

    def convert(tool: Tool) -> FunctionTool:
        door = _Door(gate, tool.name, _calls.Waits(wait_seconds, join_seconds), local=None)
        return _GateTool(
            name=tool.name,
            description=tool.description or "",
            params_json_schema=_model.parameters(tool),
            # A strict schema would make every optional argument required.
            strict_json_schema=False,
            on_invoke_tool=door.invoke,
            needs_approval=door.needs_approval,
        )

    return [convert(tool) for tool in _model.run_by_gate(gate, listed)]


def gate_tool(
    gate: Gate | AsyncGate, tool: FunctionTool, *, wait_seconds: float = 0, join_seconds: float = _calls.JOIN_SECONDS
) -> FunctionTool:
    """A copy of a function tool that runs only when the gate says so, and with the arguments that the gate gives.

    A call waits `wait_seconds` for a person before it pauses, and `join_seconds` for a duplicate in flight.
    """
    if tool.needs_approval is not False:
        raise ValueError(f"{tool.name} has its own needs_approval, which the gate would replace. Put it in the policy.")
    if tool.output_json_schema is not None:
        raise ValueError(f"{tool.name} has an output schema, which a refusal would not fit.")
    door = _Door(gate, tool.name, _calls.Waits(wait_seconds, join_seconds), local=tool)
    gated = copy.copy(tool)
    gated.on_invoke_tool, gated.needs_approval = door.invoke, door.needs_approval
    return gated


async def wake(state: RunState[Any, Any]) -> list[Action]:
    """Lets each paused call that the gate has decided go on, at the next `Runner.run`. Gives those that still wait.

    It runs nothing, and leaves alone the interruptions of tools that are not gated. A call that `state.reject` has
    refused stays refused, and its request is withdrawn.
    """
    still_waiting = []
    for item in state.get_interruptions():
        if (door := _door_of(item)) and item.call_id:
            action = await door.find_waiting(item.call_id)
            if _is_rejected(state, item):
                if action:
                    await door.withdraw(action)
            elif action:
                still_waiting.append(action)
            else:
                state.approve(item)
    return still_waiting


class _GateTool(FunctionTool):
    def __setattr__(self, name: str, value: object) -> None:
        if name == "tool_input_guardrails" and value:
            raise ValueError("The gate would run this tool before an input guardrail saw it. Put that in the policy.")
        super().__setattr__(name, value)


class _Door:
    """One tool's way to the gate.

    The SDK can pause only before it invokes a tool, and only a proposal shows whether a person is needed. So the call
    is proposed in `needs_approval`, and any answer but "waiting" is kept for `invoke`.
    """

    def __init__(self, gate: Gate | AsyncGate, name: str, waits: _calls.Waits, local: FunctionTool | None) -> None:
        self._gate = _calls.reach(gate, blocking=False)
        self._name, self._waits, self._local = name, waits, local
        self._early: dict[tuple[str, str], Action] = {}

    async def needs_approval(self, _: RunContextWrapper[Any], arguments: dict[str, Any], call_id: str) -> bool:
        action = await self._ask(arguments, call_id)
        if action.status == "waiting_approval":
            return True
        key = (call_id, json.dumps(arguments))
        if action.may_run or key not in self._early:
            self._early[key] = action
        if len(self._early) > _MAX_EARLY_ANSWERS:
            del self._early[next(iter(self._early))]
        return False

    async def invoke(self, context: ToolContext[Any], written: str) -> Any:
        if (arguments := _parse(written)) is None:
            return "Not run: the arguments are not a JSON object."
        action = await self._answer(arguments, context.tool_call_id)
        if not action.may_run or self._local is None:
            return _model.text(await _calls.decline(self._gate, action))
        return await self._run(self._local, context, action)

    async def find_waiting(self, call_id: str) -> Action | None:
        for action in await self._gate.waiting():
            # A reviewer's edit is a new action, with no `action_id`.
            original = action
            while earlier := original.raw.get("supersedes"):
                original = await self._gate.action(earlier)
            if original.action_id == _model.action_id(call_id):
                return action
        return None

    async def withdraw(self, action: Action) -> None:
        try:
            await self._gate.cancel(action.id)
        except GateError as error:
            if error.reason != "already_decided":
                raise

    async def _answer(self, arguments: dict[str, Any], call_id: str) -> Action:
        early = self._early.pop((call_id, json.dumps(arguments)), None)
        # A permit that was left behind may have been closed since.
        if early and (not early.may_run or (await self._gate.action(early.id)).status == "executing"):
            return early
        return await self._ask(arguments, call_id)

    async def _ask(self, arguments: dict[str, Any], call_id: str) -> Action:
        return await _calls.ask(self._gate, self._name, arguments, _model.action_id(call_id), self._waits)

    async def _run(self, local: FunctionTool, context: ToolContext[Any], permit: Action) -> Any:
        # The SDK turns an exception into ordinary output, which would be reported as a success.
        raising = set_function_tool_failure_error_function(copy.copy(local), None)
        context.tool_arguments = permitted = _json.dumps(permit.arguments)
        try:
            output = await _calls.run(self._gate, permit, lambda: raising.on_invoke_tool(context, permitted))
        except Exception as error:
            told = await maybe_invoke_function_tool_failure_error_function(
                function_tool=local, context=context, error=error
            )
            if told is None:
                raise
            return told
        blocks = _blocks(output)
        data = _model.data(_model.text_of_blocks(blocks) if blocks else output)
        action = await _calls.report(self._gate, permit, data)
        # Any other output reaches the model as its `str`, which can show more than the gate was told.
        if (blocks or isinstance(output, str)) and _model.is_untouched(action, data):
            return output
        return _model.text(action)


def _blocks(output: object) -> list[Any]:
    """The text, image and file blocks that the SDK makes of an output, if it makes any."""
    call = ResponseFunctionToolCall(type="function_call", call_id="", name="", arguments="")
    shown = ItemHelpers.tool_call_output_item(call, output)["output"]
    return [] if isinstance(shown, str) else list(shown)


def _parse(written: str) -> dict[str, Any] | None:
    """With floats, as the SDK parses them for `needs_approval`: another spelling would void the approval."""
    try:
        arguments = json.loads(written.strip() or "{}")
        _json.dumps(arguments)
    except ValueError:
        return None
    return arguments if isinstance(arguments, dict) else None


def _is_rejected(state: RunState[Any, Any], item: ToolApprovalItem) -> bool:
    """`approve` would overwrite a rejection, and a `RunState` has no public way to read one."""
    if nested := state._find_nested_approval_state(item):
        return _is_rejected(*nested)
    if state._context is None:
        return False
    name, call_id = item.name or "", item.call_id or ""
    return state._context.get_approval_status(name, call_id, existing_pending=item, current_invocation=item) is False


def _door_of(item: ToolApprovalItem) -> _Door | None:
    """Approving another tool's interruption would run it unchecked, so any doubt gives none."""
    if getattr(item.raw_item, "type", None) != "function_call":
        return None
    tools = [tool for tool in getattr(item.agent, "tools", []) if isinstance(tool, FunctionTool)]
    named = [tool for tool in tools if tool.qualified_name == item.qualified_name]
    is_from_mcp = item.tool_origin is not None and item.tool_origin.mcp_server_name is not None
    door = getattr(named[0].needs_approval, "__self__", None) if len(named) == 1 and not is_from_mcp else None
    return door if isinstance(door, _Door) else None
