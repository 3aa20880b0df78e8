"""One exchange with the gate, blocking or not.

Everything above this module is written once, as coroutines. Over a blocking wire none of them ever suspends, so
`finish` can run one with no event loop.
"""

import asyncio
import os
import re
import ssl
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx2

from . import _json
from ._errors import GateError

T = TypeVar("T")

DEFAULT_URL = "http://127.0.0.1:7411"
CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Wire:
    url: str
    token: str = field(repr=False)
    tls: ssl.SSLContext
    timeout_seconds: float
    blocking: bool = False

    async def ask(
        self, method: str, path: str, read: Callable[[Any], T], body: object = None, wait_seconds: float = 0
    ) -> T:
        content = None if body is None else _json.dumps(body).encode()
        try:
            response = await self._send(method, self.url + path, content, wait_seconds)
        except httpx2.HTTPError as error:
            # The cause is left out because it holds the request, and so the token.
            raise GateError("unreachable", f"No answer from {self.url}: {type(error).__name__}. {error}") from None
        try:
            answer = _json.loads(response.content)
            if response.is_success:
                return read(answer)
            problem = GateError(answer["reason"], answer["detail"])
        except (ValueError, LookupError, TypeError, AttributeError):
            problem = GateError("invalid_answer", f"{self.url} did not answer as a gate (HTTP {response.status_code}).")
        raise problem

    async def sleep(self, seconds: float) -> None:
        if self.blocking:
            time.sleep(seconds)  # noqa: ASYNC251 - a blocking wire has no event loop
        else:
            await asyncio.sleep(seconds)

    async def _send(self, method: str, url: str, content: bytes | None, wait_seconds: float) -> httpx2.Response:
        # A connection for each request: none goes stale while a model thinks, and none is tied to a loop or a process.
        options: dict[str, Any] = {
            "headers": {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"},
            "timeout": httpx2.Timeout(self.timeout_seconds + max(wait_seconds, 0), connect=CONNECT_SECONDS),
            "verify": self.tls,
            "follow_redirects": False,
            "trust_env": False,
        }
        if self.blocking:
            with httpx2.Client(**options) as client:
                return client.request(method, url, content=content)
        async with httpx2.AsyncClient(**options) as async_client:
            return await async_client.request(method, url, content=content)


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    coroutine.close()
    raise RuntimeError("A blocking call tried to wait on an event loop.")


def find_url(url: str | None) -> str:
    if url is None:
        url = os.environ.get("TRAINSTOP_URL", DEFAULT_URL)
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc or re.search("[?#]", url):
        raise ValueError(f"The gate's URL must be like {DEFAULT_URL}, with no user, query or fragment.")
    return url.rstrip("/")


def find_token(token: str | None) -> str:
    if token is None:
        # In the commands' order: an agent that inherits a reviewer's shell must still use its own token.
        token, file = os.environ.get("TRAINSTOP_TOKEN"), os.environ.get("TRAINSTOP_TOKEN_FILE")
        if file and not token:
            token = Path(file).read_text().strip()
    if not token:
        raise ValueError("There is no token. Pass one, or set TRAINSTOP_TOKEN_FILE or TRAINSTOP_TOKEN.")
    # The HTTP library would refuse it too, and quote it.
    if not re.fullmatch("[!-~]+", token):
        raise ValueError("A token is printable ASCII, with no white space.")
    return token


@cache
def system_roots() -> ssl.SSLContext:
    return ssl.create_default_context()
