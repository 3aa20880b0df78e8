"""Reads the exceptions from the manual, so that the page and the tests cannot differ."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[3] / "docs" / "mcp-conformance.md"


def listed(pairing):
    """Gives (scenario, check) for the rows that name `pairing`: a client's generation, an arrow, an upstream's."""
    client, _, _ = pairing.partition(" → ")
    table = PAGE.read_text("utf-8").partition("\n## Exceptions\n")[2].partition("\n## ")[0]
    found = set()
    for row in re.findall(r"^\| (`.*) \|$", table, re.MULTILINE):
        scenario, checks, pairings, why = row.split(" | ")
        assert why.strip() and re.fullmatch("(legacy|modern) → (legacy|modern|any)", pairings), row
        if pairings in (pairing, f"{client} → any"):
            found |= {(scenario.strip("`"), check) for check in re.findall("`([^`]+)`", checks)}
    return found
