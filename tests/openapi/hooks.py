"""Adjusts the requests that schemathesis makes up. One that the gate must refuse is left as it is."""

from contextlib import suppress

import schemathesis

MAX_WAIT_SECONDS = 3600


@schemathesis.hook
def before_call(context, case, kwargs):
    wait_for_nobody(case)
    name_the_tool_use(case)


def wait_for_nobody(case):
    wait = case.body.get("wait_seconds") if isinstance(case.body, dict) else None
    if type(wait) in (int, float) and 0 < wait <= MAX_WAIT_SECONDS:
        case.body["wait_seconds"] = 0
    # In a query it may be text already.
    with suppress(KeyError, TypeError, ValueError):
        if 0 < float(str(case.query["wait_seconds"])) <= MAX_WAIT_SECONDS:
            case.query["wait_seconds"] = 0


def name_the_tool_use(case):
    """An event's name comes from a dictionary after the body is made, so the fields that this name requires may be missing."""
    is_before_a_tool = isinstance(case.body, dict) and case.body.get("hook_event_name") == "PreToolUse"
    if is_before_a_tool and case.meta.generation.mode.is_positive:
        case.body |= {"tool_name": "look", "tool_use_id": "use-1"}
