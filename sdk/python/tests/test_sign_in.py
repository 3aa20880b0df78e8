"""Tests a host's methods for signing a user in to an upstream, against a scripted authorization server."""

import json
from urllib.parse import parse_qs, urlsplit

import httpx2
import pytest
from rig import POLICY, Server, Upstream, outcome

from trainstop import GateError


def test_a_host_signs_its_user_in_and_out(tmp_path):
    with Upstream() as shop:
        credential = (
            f'credentials: {{ account: {{ sign_in: {{ per: user, client_id: gate, issuer: "{shop.url}" }} }} }}'
        )
        policy = POLICY.replace('"SHOP_URL" }', f'"{shop.url}" }}, credential: account') + credential
        server = Server(tmp_path, policy)
        try:
            host, run = server.host, server.host.open_run("bot", user="ana")
            assert outcome(server.gate(run).propose("refund", {"amount": 1})) == ("failed", "sign_in_required")

            # The gate asks the upstream, its own metadata and then the issuer's, and finally for a token.
            issuer = {"issuer": shop.url, "authorization_endpoint": shop.url, "token_endpoint": shop.url}
            answers = [{}, {"resource": shop.url}, issuer, {"access_token": "the-token-of-ana"}]
            shop.answers += [(200, json.dumps(answer), {}) for answer in answers]
            asked = parse_qs(urlsplit(host.begin_sign_in(run.id, "shop", return_url="https://app.test/")).query)
            answer = {"code": "granted", "state": asked["state"][0]}
            back = httpx2.get(f"{server.url}/upstreams/callback", params=answer, trust_env=False)
            [code] = parse_qs(urlsplit(back.headers["location"]).query)["code"]
            assert host.confirm_sign_in(code, user="ana") == "shop"
            with pytest.raises(GateError, match="has been used"):
                host.confirm_sign_in(code, user="ana")

            assert server.gate(run).propose("refund", {"amount": 2}).status == "completed"
            assert json.loads(shop.log[-1]) == {"amount": 2}
            assert [host.sign_out("shop", user="ana") for _ in range(2)] == [True, False]
        finally:
            server.kill()
