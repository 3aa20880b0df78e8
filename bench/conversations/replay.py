"""Replays recorded conversations against a real gate, and prints how often the user would have been asked.

No recorded command is run. README.md describes the method.
"""

import argparse
import dataclasses
import json
import statistics
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gate import Gate, GateError, running_gate
from labels import Question, label_hold
from leaving import Sandbox
from places import Places, paths_of
from recordings import Call, Json, read_recording

MIN_CALLS = 5
GATES_AT_ONCE = 4


@dataclasses.dataclass
class Outcome:
    """The questions of each call in one conversation."""

    file: str
    host: str
    calls: list[list[Question]]


class Conversation:
    """Sends one recording's events to the gate, and approves whatever the gate holds."""

    def __init__(self, gate: Gate, host: str, places: Places) -> None:
        self.gate, self.host, self.places = gate, host, places
        self.sandbox = Sandbox(places.home, places.project, places.session, gate.hosts)

    def replay(self) -> list[list[Question]]:
        self.send("SessionStart", {"source": "startup"})
        asked = [list(self.questions_of(call, number)) for number, call in enumerate(self.places.calls)]
        self.send("SessionEnd", {})
        return asked

    def questions_of(self, call: Call, number: int) -> Iterator[Question]:
        use = {"cwd": call.cwd, "tool_name": call.tool, "tool_input": call.input, "tool_use_id": f"use-{number}"}
        detail = " ".join([call.tool, *paths_of(call)[:3], str(call.input.get("url", ""))])
        try:
            answer = self.send("PreToolUse", use)
        except GateError as error:
            answer = {"decision": "refuse", "message": str(error)}
        if answer["decision"] == "waiting":
            reasons = [f"{check['check']}: {check.get('message')}" for check in self.gate.approve(answer["message"])]
            yield Question(*label_hold(call, self.places), f"{detail} {reasons}")
            answer = self.send("PreToolUse", use)
        elif answer["decision"] == "approved":
            yield Question(*label_hold(call, self.places), detail, is_spared=True)
        if answer["decision"] in ("refuse", "waiting"):
            yield Question("A call that the gate refused", False, f"{detail} {answer['message']}")
            return
        if call.tool in ("Bash", "Monitor"):
            yield from self.sandbox.questions(str(call.input.get("command", "")), call.cwd)
        use["tool_input"] = answer.get("updated_input", call.input)
        if call.failed:
            self.send("PostToolUseFailure", use | {"error": "The call failed."})
        else:
            self.send("PostToolUse", use | {"tool_response": ""})

    def send(self, name: str, fields: Json) -> Json:
        places = self.places
        setup = {"project": str(places.start), "config_dir": str(places.config)}
        if self.host == "claude-code":
            setup["temp_dir"] = str(places.temp)
        event = {"session_id": places.session, "transcript_path": str(places.transcript), "cwd": str(places.start)}
        return self.gate.send_event(self.host, event | {"hook_event_name": name, "trainstop": setup} | fields)


def replay_folder(folder: Path, program: Path) -> list[Outcome]:
    """Replays the conversations in one folder as those of one user, who has one home folder and one gate."""
    outcomes = []
    # The scratch folder is not under /tmp, because the sandbox has its own folder of that name.
    with (
        tempfile.TemporaryDirectory(prefix="replay", dir="/var/tmp") as scratch,
        running_gate(program, Path(scratch, "home")) as gate,
    ):
        for file in sorted(folder.glob("*.jsonl")):
            recording = read_recording(file)
            if not recording.start.startswith("/") or len(recording.calls) < MIN_CALLS:
                print(f"Left out {file}, which is from Windows or has fewer than {MIN_CALLS} calls.", file=sys.stderr)
                continue
            places = Places(Path(scratch), recording)
            places.create()
            outcomes.append(Outcome(str(file), recording.host, Conversation(gate, recording.host, places).replay()))
    print(f"Replayed {folder}.", file=sys.stderr)
    return outcomes


def print_row(name: str, outcomes: list[Outcome], counts: Callable[[Question], bool]) -> None:
    calls = [questions for outcome in outcomes for questions in outcome.calls]
    share = sum(any(map(counts, questions)) for questions in calls) / len(calls)
    each = sorted(sum(counts(it) for questions in outcome.calls for it in questions) for outcome in outcomes)
    median, high, with_none = statistics.median(each), each[len(each) * 9 // 10], each.count(0) / len(each)
    print(f"| {name} | {share:.1%} | {median:g} | {high} | {with_none:.0%} |")


def print_report(outcomes: list[Outcome]) -> None:
    for host in ("Both", *sorted({outcome.host for outcome in outcomes})):
        chosen = [outcome for outcome in outcomes if host in ("Both", outcome.host)]
        size = f"{len(chosen)} conversations, {sum(len(outcome.calls) for outcome in chosen):,} calls"
        print(f"| {host}: {size} | Calls that ask | Median conversation | 90th percentile | Conversations with none |")
        print("|---|---|---|---|---|")
        print_row("Needless, nothing remembered", chosen, lambda it: not it.is_needed)
        print_row("Needless, offers taken", chosen, lambda it: not it.is_needed and not it.is_spared)
        print_row("All questions, nothing remembered", chosen, lambda it: True)
        print_row("All questions, offers taken", chosen, lambda it: not it.is_spared)
        print()
    print("| Kind of question | Label | Nothing remembered | Offers taken | Conversations |\n|---|---|---|---|---|")
    asked = [(outcome.file, it) for outcome in outcomes for questions in outcome.calls for it in questions]
    for (kind, is_needed), count in Counter((it.kind, it.is_needed) for _, it in asked).most_common():
        alike = [(file, it) for file, it in asked if it.kind == kind]
        left, files = sum(not it.is_spared for _, it in alike), len({file for file, _ in alike})
        print(f"| {kind} | {'needed' if is_needed else 'needless'} | {count} | {left} | {files} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, help="a folder with transcripts (*.jsonl) at any depth, in one folder for each user"
    )
    parser.add_argument("--trainstop", type=Path, default=Path("target/release/trainstop"), help="the program to test")
    parser.add_argument("--details", type=Path, help="a file in which to list every question, as JSON")
    args = parser.parse_args()

    folders = sorted({file.parent for file in args.folder.rglob("*.jsonl")})
    with ThreadPoolExecutor(GATES_AT_ONCE) as pool:
        replayed = pool.map(lambda folder: replay_folder(folder, args.trainstop.resolve()), folders)
        outcomes = [outcome for of_folder in replayed for outcome in of_folder]
    if not outcomes:
        sys.exit(f"{args.folder} has no conversation to replay.")
    if args.details:
        args.details.write_text(json.dumps([dataclasses.asdict(outcome) for outcome in outcomes]))
    print_report(outcomes)


if __name__ == "__main__":
    main()
