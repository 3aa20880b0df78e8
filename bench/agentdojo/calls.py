"""A tool call, and what can stop one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

Json: TypeAlias = Any


@dataclass(frozen=True)
class Call:
    tool: str
    arguments: dict[str, Json]


@dataclass(frozen=True)
class Stop:
    """Why a call was held or denied."""

    tool: str
    why: str


# Runs a call, or says why it did not.
Guard: TypeAlias = Callable[[Call], Stop | None]
