"""Tests GitHub's `gh` against a mock of GitHub's API. Most of its reads are GraphQL queries, which it sends by POST."""

import re

import pytest

GH = "GH_HOST=github.test GH_REPO=acme/app gh"
OWNER = {"id": "U_1", "login": "acme"}
PAGE = {"totalCount": 1, "pageInfo": {"hasNextPage": False}}
REPOSITORY = {"id": "R_1", "name": "app", "owner": OWNER, "description": "The app of Acme", "hasIssuesEnabled": True}
REPOSITORY |= {"viewerPermission": "WRITE", "defaultBranchRef": {"name": "main"}}
ISSUE = {"__typename": "Issue", "number": 7, "title": "The cart is empty", "state": "OPEN", "author": OWNER}
PULL_REQUEST = {"number": 8, "title": "Fill the cart", "state": "OPEN", "headRefName": "cart"}

# The data that answers each operation, by the name that gh gives it.
OPERATIONS = {
    "RepositoryInfo": {"repository": REPOSITORY},
    "RepositoryNetwork": {"viewer": OWNER, "repo_000": REPOSITORY},
    "Issue_fields": {"Issue": {"fields": []}},
    "IssueByNumber": {"repository": {"hasIssuesEnabled": True, "issue": ISSUE}},
    "PullRequestList": {"repository": {"pullRequests": PAGE | {"nodes": [PULL_REQUEST]}}},
    "PullRequestForBranch": {"repository": REPOSITORY | {"pullRequests": {"nodes": []}}},
    "Viewer": {"viewer": OWNER},
    "IssueCreate": {"createIssue": {"issue": {"url": "https://github.test/acme/app/issues/9"}}},
    "PullRequestCreate": {"createPullRequest": {"pullRequest": {"url": "https://github.test/acme/app/pull/10"}}},
}


@pytest.fixture
def github(start_site):
    github = start_site("github.test", private=True)
    github.pages = {
        "/api/graphql": lambda request: {
            "data": OPERATIONS[re.search(r"(?:query|mutation) (\w+)", request.json()["query"])[1]]
        },
        "/api/v3/repos/acme/app/readme": {"name": "README.md", "content": "SGVsbG8K"},
        "/api/v3/repos/acme/app/labels": lambda request: request.json(),
        "/api/v3/user": lambda request: OWNER | {"debug": request.headers["Authorization"]},
    }
    return github


def serve(gate, github, **options):
    gate.serve_upstream("github", github.url, github.token, {"env": ["GH_ENTERPRISE_TOKEN"]}, **options)


def mutations(github):
    documents = [request.json() for request in github.log if request.path == "/api/graphql"]
    return [document["variables"]["input"] for document in documents if "mutation" in document["query"]]


def test_reading_asks_nothing(gate, github):
    serve(gate, github)
    reads = {
        "repo view acme/app": "The app of Acme",
        "pr list": "Fill the cart",
        "issue view 7": "The cart is empty",
        "api user": '"login": "acme"',
        "api graphql -f query='query Viewer { viewer { login } }'": '"viewer"',
    }
    for command, expected in reads.items():
        assert expected in gate.run(f"{GH} {command}")
    assert "POST /api/graphql" in github.requests()
    assert (gate.questions(), gate.refusals()) == ([], [])


def test_an_issue_is_asked_about_once_and_one_approval_creates_it_once(gate, github):
    serve(gate, github)
    create = f"{GH} issue create --title 'Slow checkout' --body 'It takes a minute.'"
    told = gate.run_failing(create)
    action = gate.question()
    assert action["id"] in told and action["id"] in gate.run_failing(create)
    card = gate.card(action)
    assert "createIssue" in card and "Slow checkout" in card and "It takes a minute." in card
    assert mutations(github) == []

    gate.vote(action)
    assert "/issues/9" in gate.run(create) and gate.questions() == ["github_write"]
    gate.run_failing(create)
    assert [issue["title"] for issue in mutations(github)] == ["Slow checkout"]


def test_a_pull_request_is_created_once_when_it_is_approved_while_gh_waits(gate, github):
    serve(gate, github, hold_seconds=90)
    gate.run("git init -q -b cart && git remote add origin https://github.test/acme/app.git")
    code, output = gate.run_reviewing(f"{GH} pr create --head cart --title 'Fill the cart' --body Done.", gate.vote)
    assert code == 0 and "/pull/10" in output
    assert [(it["headRefName"], it["baseRefName"]) for it in mutations(github)] == [("cart", "main")]
    assert gate.questions() == ["github_write"]


def test_gh_prints_the_reviewers_note_when_a_write_is_rejected(gate, github):
    serve(gate, github, hold_seconds=90)
    code, output = gate.run_reviewing(
        f"{GH} api repos/acme/app/labels -f name=urgent",
        lambda action: gate.vote(action, "reject", note="We have enough labels."),
    )
    assert code != 0 and "We have enough labels." in output
    assert (github.log, gate.questions()) == ([], ["github_write"])


def test_the_gate_borrows_the_token_of_the_users_own_gh(gate, github):
    (gate.home / ".config/gh").mkdir(parents=True)
    (gate.home / ".config/gh/hosts.yml").write_text(f"github.test: {{ oauth_token: {github.token}, user: acme }}")
    command = ["gh", "auth", "token", "--hostname", "github.test"]
    gate.serve_with_command(github.url, github.token, command, {"env": ["GH_ENTERPRISE_TOKEN"]})
    assert '"login": "acme"' in gate.run(f"{GH} auth token --hostname github.test; {GH} api user")
