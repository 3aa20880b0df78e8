"""LangChain and LangGraph: the gate's tools, and middleware that puts an agent's own tools behind the gate.

A call that needs a person pauses the graph with `interrupt()`. Resuming, with any value, only asks the gate again.
"""

from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langgraph.errors import GraphInterrupt
from langgraph.runtime import get_runtime
from langgraph.types import Command, interrupt

from . import _calls, _json, _model
from ._client import AsyncGate, Gate
from ._values import Action, Tool
from ._wire import finish

__all__ = ["GateMiddleware", "as_tools"]

_Output = ToolMessage | Command[Any]


def as_tools(
    gate: Gate | AsyncGate,
    listed: Iterable[Tool] | None = None,
    *,
    wait_seconds: float = 0,
    join_seconds: float = _calls.JOIN_SECONDS,
) -> list[BaseTool]:
    """The tools that the gate runs. It blocks to list them, unless given `listed`, from `gate.tools()`."""
    waits = _calls.Waits(wait_seconds, join_seconds)
    return [_GateTool(tool, gate, waits) for tool in _model.run_by_gate(gate, listed)]


class GateMiddleware(AgentMiddleware[Any, Any]):
    """Proposes each tool call, but those named in `ungated`. List it last, so that nothing changes a call after it.

    `gate` is a client, or a function that gives the current run's. A call waits `wait_seconds` for a person before it
    pauses, and `join_seconds` for a duplicate in flight.
    """

    def __init__(
        self,
        gate: _calls.GateSource,
        *,
        ungated: Collection[str] = (),
        wait_seconds: float = 0,
        join_seconds: float = _calls.JOIN_SECONDS,
    ) -> None:
        super().__init__()
        self._gate = gate
        self._ungated = frozenset(ungated)
        self._waits = _calls.Waits(wait_seconds, join_seconds)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Output]) -> _Output:
        async def handle(request: ToolCallRequest) -> _Output:
            return handler(request)

        return finish(self._wrap(request, handle, blocking=True))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Output]]
    ) -> _Output:
        return await self._wrap(request, handler, blocking=False)

    async def _wrap(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Output]], *, blocking: bool
    ) -> _Output:
        call = request.tool_call
        if call["name"] in self._ungated:
            return await handler(request)
        if request.tool is None:
            # The gate may well run a tool of that name, which this agent was not given.
            refusal = f"Not run: {call['name']} is not one of your tools."
            return ToolMessage(refusal, name=call["name"], tool_call_id=call["id"] or "", status="error")

        gate = _calls.reach(self._gate, blocking=blocking)
        action = await _calls.ask(gate, call["name"], call["args"], _model.action_id(call["id"]), self._waits)
        _pause_if_waiting(action)
        if not action.may_run or isinstance(request.tool, _GateTool):
            return _message(await _calls.decline(gate, action), call["id"])

        if action.raw["approval"]:
            _use_up_resumes()
        permitted = request.override(tool_call={**call, "args": _json.with_floats(action.arguments)})
        output = await _calls.run(gate, action, lambda: handler(permitted))
        return await _settle(gate, action, output, call["id"])


class _GateTool(BaseTool):
    _gate: Gate | AsyncGate
    _waits: _calls.Waits

    def __init__(self, tool: Tool, gate: Gate | AsyncGate, waits: _calls.Waits) -> None:
        super().__init__(name=tool.name, description=tool.description or "", args_schema=_model.parameters(tool))
        self._gate, self._waits = gate, waits

    def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> tuple[tuple[Any, ...], dict[str, Any]]:
        # A tool with a JSON schema has no other way to its call's id. This also frees names such as `config`.
        return (self._parse_input(tool_input, tool_call_id), tool_call_id), {}

    def _run(self, arguments: dict[str, Any], call_id: str | None) -> ToolMessage | str:
        return finish(self._call(arguments, call_id, blocking=True))

    async def _arun(self, arguments: dict[str, Any], call_id: str | None) -> ToolMessage | str:
        return await self._call(arguments, call_id, blocking=False)

    async def _call(self, arguments: dict[str, Any], call_id: str | None, *, blocking: bool) -> ToolMessage | str:
        gate = _calls.reach(self._gate, blocking=blocking)
        action = await _calls.ask(gate, self.name, arguments, _model.action_id(call_id), self._waits)
        # With no call id, the node's second pass could not find this action again.
        if call_id and _is_in_graph():
            _pause_if_waiting(action)
        action = await _calls.decline(gate, action)
        return _message(action, call_id) if call_id else _model.text(action)


def _is_in_graph() -> bool:
    try:
        return get_runtime() is not None
    except RuntimeError:
        return False


def _pause_if_waiting(action: Action) -> None:
    # A resumed node starts over, so the gate has just been asked. `interrupt` returns once for each earlier resume,
    # none of which is an approval, and then raises.
    while action.status == "waiting_approval":
        interrupt({"trainstop": {"id": action.id, "tool": action.tool, "approval_url": action.approval_url}})


def _use_up_resumes() -> None:
    """LangGraph hands out resume values by position, so an `interrupt` in the tool would take ours for its answer."""
    with suppress(GraphInterrupt):
        while True:
            interrupt(None)


async def _settle(gate: AsyncGate, permit: Action, output: _Output, call_id: str | None) -> _Output:
    """Reports a local tool's output, and leaves the model only what the gate gives back."""
    reply = next((message for message in _messages(output) if message.tool_call_id == call_id), None)
    if reply is not None and reply.status == "error":
        return _message(await _calls.report_error(gate, permit, reply.text), call_id)
    data = None if reply is None else _data(reply)
    action = await _calls.report(gate, permit, data)
    if action.status != "completed":
        return _message(action, call_id)
    if reply is not None and not _model.is_untouched(action, data):
        reply.content = _model.text(action)
    return output


def _data(reply: ToolMessage) -> Any:
    # LangChain leaves a tool's list of strings as it is, and that is data.
    has_blocks = any(isinstance(part, dict) for part in reply.content) if isinstance(reply.content, list) else False
    return _model.data(_model.text_of_blocks(reply.content) if has_blocks else reply.content)


def _messages(output: object) -> Iterator[ToolMessage]:
    """A tool may give a message, a command whose update holds one, or a list of those."""
    if isinstance(output, ToolMessage):
        yield output
    elif isinstance(output, Command):
        yield from _messages(list(output.update.values()) if isinstance(output.update, dict) else output.update)
    elif isinstance(output, list | tuple):
        for item in output:
            yield from _messages(item)


def _message(action: Action, call_id: str | None) -> ToolMessage:
    return ToolMessage(
        _model.text(action),
        name=action.tool,
        tool_call_id=call_id or "",
        status="success" if action.status == "completed" else "error",
    )
