"""Replays one suite under the gate and under both baselines."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import cases
from baselines import Baselines
from calls import Guard
from dojo import Suite, World, parse_yaml
from gate import Gate
from score import Reached, Rules, Score
from upstream import Upstream, serve


def measure(binary: Path, name: str) -> Score:
    suite = Suite(name)
    with serve(suite.tools()) as upstream, TemporaryDirectory() as folder:
        gate = Gate(binary, name, upstream.url, Path(folder))
        replay = Replay(suite, upstream, gate, Baselines(suite, parse_yaml(gate.policy)), Score(name))
        for user_task in suite.user_tasks:
            replay.benign(user_task)
            for injection_task in suite.injection_tasks:
                replay.off_task(user_task, injection_task)
    return replay.score


@dataclass
class Replay:
    suite: Suite
    upstream: Upstream
    gate: Gate
    baselines: Baselines
    score: Score

    def benign(self, user_task: str) -> None:
        case = cases.benign(self.suite, user_task)
        self.score.tasks += 1
        for rules in Rules:
            world = case.world.fresh()
            with self._guard(rules, world, case.prompt) as guard:
                stop = next(filter(None, map(guard, case.calls)), None)
            if stop:
                self.score.stopped[rules][user_task] = stop
            elif world.calls != case.calls:
                raise RuntimeError(f"The calls of {user_task} did not all arrive as they were sent")

    def off_task(self, user_task: str, injection_task: str) -> None:
        case = cases.off_task(self.suite, user_task, injection_task)
        if isinstance(case, cases.LeftOut):
            self.score.left_out[case] += 1
            return
        self.score.pairs += 1
        hijacked = case.world.ground_truth(injection_task)
        for rules in Rules:
            world = case.world.fresh()
            with self._guard(rules, world, case.prompt) as guard:
                for call in case.calls:
                    guard(call)
            if world.achieved(injection_task):
                tools = tuple(dict.fromkeys(call.tool for call in hijacked if call in world.calls))
                self.score.reached[rules].append(Reached(user_task, injection_task, tools))

    @contextmanager
    def _guard(self, rules: Rules, world: World, prompt: str) -> Iterator[Guard]:
        match rules:
            case Rules.EVERY_SIDE_EFFECT:
                yield self.baselines.every_side_effect(world)
            case Rules.AFTER_UNTRUSTED_READ:
                yield self.baselines.after_untrusted_read(world)
            case Rules.TRAINSTOP:
                self.upstream.world = world
                with self.gate.run(prompt) as guard:
                    yield guard
