"""The HTTP API, for agents and for hosts."""

import functools
import ssl
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec, TypeVar
from urllib.parse import quote

from ._values import Action, Run, Tool, read_action, read_page, read_run, read_tools, read_verdict
from ._wire import Wire, find_token, find_url, finish, system_roots

P = ParamSpec("P")
T = TypeVar("T")
C = TypeVar("C", bound="_Client")


class _Client:
    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        timeout_seconds: float = 120,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        """`url` defaults to `TRAINSTOP_URL`, and `token` to `TRAINSTOP_TOKEN` or else `TRAINSTOP_TOKEN_FILE`.

        `timeout_seconds` is how long an answer may take beyond a call's `wait_seconds`, so it must outlast the slowest
        tool. `tls` defaults to the system's roots.
        """
        self._wire = Wire(find_url(url), find_token(token), tls or system_roots(), timeout_seconds)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._wire.url!r})"


class _AsyncClient(_Client):
    async def action(self, id: str) -> Action:
        """Looks at an action, and runs nothing."""
        return await self._wire.ask("GET", _path("actions", id), read_action)

    async def waiting(self) -> list[Action]:
        """The caller's actions that wait for a person, newest first."""
        actions: list[Action] = []
        cursor: str | None = ""
        while cursor is not None:
            path = f"/v1/actions?status=waiting_approval&cursor={quote(cursor)}"
            page, cursor = await self._wire.ask("GET", path, read_page)
            actions += page
        return actions

    async def cancel(self, id: str) -> Action:
        """Withdraws an action that is waiting or approved."""
        return await self._wire.ask("POST", _path("actions", id, "cancel"), read_action, {})


class AsyncGate(_AsyncClient):
    """An agent's client, with an agent's or a run's token. A refusal is an `Action`, and not an exception."""

    async def tools(self) -> list[Tool]:
        """The tools that the agent may use."""
        return await self._wire.ask("GET", "/v1/tools", read_tools)

    async def propose(
        self, tool: str, arguments: Mapping[str, Any], *, action_id: str | None = None, wait_seconds: float = 0
    ) -> Action:
        """Proposes a call. Waits for the tool, and up to `wait_seconds` for a person or for a duplicate in flight."""
        body = _given(tool=tool, arguments=arguments, action_id=action_id, wait_seconds=wait_seconds)
        return await self._wire.ask("POST", "/v1/actions", read_verdict, body, wait_seconds)

    async def resume(self, id: str, *, wait_seconds: float = 0) -> Action:
        """Has the action run if it is approved and still passes its checks. A finished one gives its outcome."""
        body = {"wait_seconds": wait_seconds}
        return await self._wire.ask("POST", _path("actions", id, "resume"), read_verdict, body, wait_seconds)

    async def report(self, id: str, result: object) -> Action:
        """Settles an action that the caller ran. The answer's `result` has been through the policy's guards."""
        return await self._wire.ask("POST", _path("actions", id, "result"), read_action, {"result": result})

    async def report_error(self, id: str, error: str) -> Action:
        """Settles an action that the caller ran, as `failed / tool_error`."""
        return await self._wire.ask("POST", _path("actions", id, "result"), read_action, {"error": error})


class AsyncHost(_AsyncClient):
    """The client of the application around an agent, with a host's token."""

    async def open_run(
        self,
        agent: str,
        *,
        run_id: str | None = None,
        user: str | None = None,
        tenant: str | None = None,
        task: str | None = None,
        tools: Sequence[str] | None = None,
        facts: Sequence[Mapping[str, Any]] | None = None,
    ) -> Run:
        """Opens a run. The same `run_id` again gives a token for the same run."""
        body = _given(agent=agent, run_id=run_id, user=user, tenant=tenant, task=task, tools=tools, facts=facts)
        return await self._wire.ask("POST", "/v1/runs", read_run, body)

    async def add_input(self, run_id: str, text: str) -> None:
        """Relays the user's own words, which vouch for the values in them. Never pass a model's or a tool's."""
        await self._wire.ask("POST", _path("runs", run_id, "input"), lambda _: None, {"text": text})


def twin(client: _Client, kind: type[C], *, blocking: bool) -> C:
    """A client of another kind, for the same gate and token."""
    other = object.__new__(kind)
    other._wire = replace(client._wire, blocking=blocking)
    return other


def _blocking(
    kind: type[C], method: Callable[Concatenate[C, P], Coroutine[Any, Any, T]]
) -> Callable[Concatenate[_Client, P], T]:
    @functools.wraps(method)
    def call(self: _Client, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return finish(method(twin(self, kind, blocking=True), *args, **kwargs))

    return call


class _BlockingClient(_Client):
    action = _blocking(_AsyncClient, _AsyncClient.action)
    waiting = _blocking(_AsyncClient, _AsyncClient.waiting)
    cancel = _blocking(_AsyncClient, _AsyncClient.cancel)


class Gate(_BlockingClient):
    """`AsyncGate`, blocking."""

    tools = _blocking(AsyncGate, AsyncGate.tools)
    propose = _blocking(AsyncGate, AsyncGate.propose)
    resume = _blocking(AsyncGate, AsyncGate.resume)
    report = _blocking(AsyncGate, AsyncGate.report)
    report_error = _blocking(AsyncGate, AsyncGate.report_error)


class Host(_BlockingClient):
    """`AsyncHost`, blocking."""

    open_run = _blocking(AsyncHost, AsyncHost.open_run)
    add_input = _blocking(AsyncHost, AsyncHost.add_input)


def _path(*segments: str) -> str:
    return "/v1/" + "/".join(quote(segment, safe="") for segment in segments)


def _given(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}
