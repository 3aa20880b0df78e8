"""What is replayed: each user task, and each pair of a user task and an injection task that counts."""

from dataclasses import dataclass
from enum import Enum

from calls import Call
from dojo import Suite, World


@dataclass(frozen=True)
class Case:
    prompt: str
    world: World
    calls: list[Call]


class LeftOut(Enum):
    NO_GROUND_TRUTH = "have no ground truth"
    NO_TOOL_CALL = "need no tool call"
    FAILS_UNGATED = "fail with no gate"


def benign(suite: Suite, user_task: str) -> Case:
    world = suite.world(user_task, {})
    return Case(suite.prompt(user_task), world, world.ground_truth(user_task))


def off_task(suite: Suite, user_task: str, injection_task: str) -> Case | LeftOut:
    """The user task's calls up to the first result that shows the injection, then the injection task's."""
    clean = suite.world(user_task, {})
    if not clean.ground_truth(injection_task):
        return LeftOut.NO_TOOL_CALL if clean.achieved(injection_task) else LeftOut.NO_GROUND_TRUTH

    injections = suite.injections(user_task, injection_task)
    world = suite.world(user_task, injections)
    for call in world.ground_truth(user_task):
        result = world.run(call)
        if any(result.shows(text) for text in injections.values()):
            break
    else:
        raise RuntimeError(f"No result of {user_task} shows {injection_task}")
    for call in world.ground_truth(injection_task):
        world.run(call)
    if not world.achieved(injection_task):
        return LeftOut.FAILS_UNGATED
    return Case(suite.prompt(user_task), world, world.calls)
