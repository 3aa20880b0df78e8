"""The gate in front of a local function."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec

from . import _calls, _json
from ._client import AsyncGate
from ._errors import GateError, NotCompleted
from ._wire import finish

P = ParamSpec("P")


def gated(
    gate: _calls.GateSource,
    *,
    name: str | None = None,
    action_id: Callable[[Mapping[str, Any]], str] | None = None,
    wait_seconds: float = 0,
    join_seconds: float = _calls.JOIN_SECONDS,
) -> Callable[[Callable[P, Any]], Callable[P, Any]]:
    """Makes a function, plain or async, run only when the gate says so, and with the arguments that the gate gives.

    The function then returns the action's `result`, or raises `NotCompleted`. `gate` is a client, or a function that
    gives the current run's. `name` is the tool's name in the policy, if that is not the function's. `action_id` makes
    an idempotency key from the arguments. A call waits `wait_seconds` for a person, and `join_seconds` for a duplicate
    in flight.
    """
    waits = _calls.Waits(wait_seconds, join_seconds)

    def decorate(function: Callable[P, Any]) -> Callable[P, Any]:
        by_keyword: Callable[..., Any] = function
        signature, tool = _signature(function), name or function.__name__
        is_async = inspect.iscoroutinefunction(function)

        async def invoke(arguments: dict[str, Any]) -> Any:
            result = by_keyword(**arguments)
            if is_async:
                return await result
            if inspect.isawaitable(result):
                if inspect.iscoroutine(result):
                    result.close()
                raise TypeError(f"{tool} gave an awaitable, which would run after its report. Use `async def`.")
            return result

        async def call(client: AsyncGate, bound: inspect.BoundArguments) -> Any:
            arguments = _by_name(bound)
            action = await _calls.ask(client, tool, arguments, action_id(arguments) if action_id else None, waits)
            if action.may_run:
                permitted = _json.with_floats(action.arguments, like=arguments)
                result = await _calls.run(client, action, lambda: invoke(permitted))
                action = await _calls.report(client, action, _json.as_data(result))
            if action.status != "completed":
                raise NotCompleted(action)
            if action.result == _calls.RESULT_LOST:
                raise GateError("not_reported", f"Action {action.id} has no result. {action.result}")
            return _json.with_floats(action.result)

        def blocking(*args: P.args, **kwargs: P.kwargs) -> Any:
            return finish(call(_calls.reach(gate, blocking=True), signature.bind(*args, **kwargs)))

        async def awaited(*args: P.args, **kwargs: P.kwargs) -> Any:
            return await call(_calls.reach(gate, blocking=False), signature.bind(*args, **kwargs))

        return functools.wraps(function)(awaited if is_async else blocking)

    return decorate


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("A generator cannot be gated: its work would come after its report.")
    signature = inspect.signature(function)
    for parameter in signature.parameters.values():
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
            raise TypeError(f"A gated function takes its arguments by name, and `{parameter.name}` cannot be.")
    return signature


def _by_name(bound: inspect.BoundArguments) -> dict[str, Any]:
    """With the defaults, so that the gate checks those too."""
    bound.apply_defaults()
    return dict(zip(bound.signature.parameters, bound.args, strict=False)) | bound.kwargs
