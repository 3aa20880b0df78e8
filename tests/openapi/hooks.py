"""Keeps schemathesis from waiting up to an hour for a person. A wait that the gate must refuse is left as it is."""

from contextlib import suppress

import schemathesis

MAX_WAIT_SECONDS = 3600


@schemathesis.hook
def before_call(context, case, kwargs):
    wait = case.body.get("wait_seconds") if isinstance(case.body, dict) else None
    if type(wait) in (int, float) and 0 < wait <= MAX_WAIT_SECONDS:
        case.body["wait_seconds"] = 0
    # In a query it may be text already.
    with suppress(KeyError, TypeError, ValueError):
        if 0 < float(str(case.query["wait_seconds"])) <= MAX_WAIT_SECONDS:
            case.query["wait_seconds"] = 0
