"""The blocking and async clients of the gate's HTTP API, for agents and for hosts."""

import functools
import ssl
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec, TypeVar
from urllib.parse import quote

from ._transport import Transport, find_token, find_url, run_blocking, system_roots
from ._values import Action, Run, Tool, read_action, read_page, read_run, read_tools, read_verdict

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
        """Creates a client, without connecting to the gate.

        `url` defaults to `TRAINSTOP_URL`. `token` defaults to `TRAINSTOP_TOKEN`, or to the contents of the file that
        `TRAINSTOP_TOKEN_FILE` names. `timeout_seconds` is how long a response may take beyond a call's `wait_seconds`,
        so it must be longer than the slowest tool takes. `tls` defaults to trusting the system's root certificates.
        """
        self._transport = Transport(find_url(url), find_token(token), tls or system_roots(), timeout_seconds)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._transport.url!r})"


class _AsyncClient(_Client):
    """The methods that agents and hosts have in common."""

    async def action(self, id: str) -> Action:
        """Returns the current state of an action. Unlike `resume`, this never makes the action run."""
        return await self._transport.request("GET", _path("actions", id), read_action)

    async def waiting(self) -> list[Action]:
        """Returns the caller's actions that are waiting for a reviewer, newest first."""
        actions: list[Action] = []
        cursor: str | None = ""
        while cursor is not None:
            path = f"/v1/actions?status=waiting_approval&cursor={quote(cursor)}"
            page, cursor = await self._transport.request("GET", path, read_page)
            actions += page
        return actions

    async def cancel(self, id: str) -> Action:
        """Cancels an action that is waiting for a reviewer, or that is approved and has not run yet."""
        return await self._transport.request("POST", _path("actions", id, "cancel"), read_action, {})


class AsyncGate(_AsyncClient):
    """The async client for an agent. It authenticates with an agent's token or a run's token.

    When the gate refuses a call, the methods return an `Action` that says why. They do not raise an exception.
    """

    async def tools(self) -> list[Tool]:
        """Returns the tools that the agent may use."""
        return await self._transport.request("GET", "/v1/tools", read_tools)

    async def propose(
        self, tool: str, arguments: Mapping[str, Any], *, action_id: str | None = None, wait_seconds: float = 0
    ) -> Action:
        """Proposes a tool call, and returns the resulting action.

        If the gate runs the tool, this waits for the tool to finish. It also waits up to `wait_seconds` for a
        reviewer's decision, or for an identical call that is already running. `action_id` is an idempotency key.
        """
        body = _without_none(tool=tool, arguments=arguments, action_id=action_id, wait_seconds=wait_seconds)
        return await self._transport.request("POST", "/v1/actions", read_verdict, body, wait_seconds)

    async def resume(self, id: str, *, wait_seconds: float = 0) -> Action:
        """Asks the gate to run an approved action, if it still passes its checks. Returns the action's new state.

        An action that has already finished is not run again, and its recorded outcome is returned.
        """
        body = {"wait_seconds": wait_seconds}
        return await self._transport.request("POST", _path("actions", id, "resume"), read_verdict, body, wait_seconds)

    async def report(self, id: str, result: object) -> Action:
        """Reports the result of a tool that the caller ran itself.

        The returned action's `result` has been filtered by the policy's result guards.
        """
        return await self._transport.request("POST", _path("actions", id, "result"), read_action, {"result": result})

    async def report_error(self, id: str, error: str) -> Action:
        """Reports that a tool which the caller ran itself has failed. The action becomes `failed / tool_error`."""
        return await self._transport.request("POST", _path("actions", id, "result"), read_action, {"error": error})


class AsyncHost(_AsyncClient):
    """The async client for a host, the application that opens runs for an agent. It uses a host's token."""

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
        """Opens a run for `agent`. Using the same `run_id` again returns a token for the existing run."""
        body = _without_none(agent=agent, run_id=run_id, user=user, tenant=tenant, task=task, tools=tools, facts=facts)
        return await self._transport.request("POST", "/v1/runs", read_run, body)

    async def add_input(self, run_id: str, text: str) -> None:
        """Adds a message from the user to a run, so that the gate treats the values in it as coming from the user.

        Never pass text that a model or a tool wrote.
        """
        await self._transport.request("POST", _path("runs", run_id, "input"), lambda _: None, {"text": text})

    async def begin_sign_in(self, run_id: str, upstream: str, *, return_url: str | None = None) -> str:
        """Returns a link with which the run's user signs in to an upstream. Never pass it through the model.

        The browser ends at `return_url` with a `code` in its query. Without `return_url`, the user is shown that code.
        """
        body = _without_none(upstream=upstream, return_url=return_url)
        return await self._transport.request("POST", _path("runs", run_id, "sign-in"), lambda it: str(it["url"]), body)

    async def confirm_sign_in(self, code: str, *, user: str, tenant: str | None = None) -> str:
        """Finishes a sign-in, and returns the upstream's name.

        Take `user` and `tenant` from your own session of whoever brought the code, and never from the URL. The gate
        refuses if the sign-in was begun for someone else.
        """
        body = _without_none(code=code, user=user, tenant=tenant)
        return await self._transport.request("POST", _path("sign-ins", "confirm"), lambda it: str(it["upstream"]), body)

    async def sign_out(self, upstream: str, *, user: str, tenant: str | None = None) -> bool:
        """Erases a user's tokens for an upstream, and asks for them to be revoked. Returns whether there were any."""
        path, body = _path("sign-ins", "end"), _without_none(upstream=upstream, user=user, tenant=tenant)
        return await self._transport.request("POST", path, lambda it: bool(it["was_signed_in"]), body)


def convert_client(client: _Client, kind: type[C], *, blocking: bool) -> C:
    """Returns a client of the class `kind`, with the same URL, token and settings as `client`."""
    other = object.__new__(kind)
    other._transport = replace(client._transport, blocking=blocking)
    return other


def _blocking(
    kind: type[C], method: Callable[Concatenate[C, P], Coroutine[Any, Any, T]]
) -> Callable[Concatenate[_Client, P], T]:
    """Turns an async method of the class `kind` into a blocking method with the same signature."""

    @functools.wraps(method)
    def call(self: _Client, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run_blocking(method(convert_client(self, kind, blocking=True), *args, **kwargs))

    return call


class _BlockingClient(_Client):
    action = _blocking(_AsyncClient, _AsyncClient.action)
    waiting = _blocking(_AsyncClient, _AsyncClient.waiting)
    cancel = _blocking(_AsyncClient, _AsyncClient.cancel)


class Gate(_BlockingClient):
    """The blocking client for an agent. It has the same methods as `AsyncGate`."""

    tools = _blocking(AsyncGate, AsyncGate.tools)
    propose = _blocking(AsyncGate, AsyncGate.propose)
    resume = _blocking(AsyncGate, AsyncGate.resume)
    report = _blocking(AsyncGate, AsyncGate.report)
    report_error = _blocking(AsyncGate, AsyncGate.report_error)


class Host(_BlockingClient):
    """The blocking client for a host. It has the same methods as `AsyncHost`."""

    open_run = _blocking(AsyncHost, AsyncHost.open_run)
    add_input = _blocking(AsyncHost, AsyncHost.add_input)
    begin_sign_in = _blocking(AsyncHost, AsyncHost.begin_sign_in)
    confirm_sign_in = _blocking(AsyncHost, AsyncHost.confirm_sign_in)
    sign_out = _blocking(AsyncHost, AsyncHost.sign_out)


def _path(*segments: str) -> str:
    return "/v1/" + "/".join(quote(segment, safe="") for segment in segments)


def _without_none(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}
