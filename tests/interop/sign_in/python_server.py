"""An MCP server that is its own authorization server, built on the auth classes of the official Python SDK.

The SDK's package has no example server. This one consents to every request, and prints each note and each grant.
"""

import secrets
import sys
import time

from mcp.server import MCPServer
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.shared.auth import OAuthToken

URL = f"http://127.0.0.1:{sys.argv[1]}"


class Provider:
    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code, asked = secrets.token_hex(), params.model_dump(exclude={"state"})
        self.codes[code] = AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=time.time() + 300, **asked
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client, authorization_code):
        return self.issue("signed in", authorization_code)

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh.get(refresh_token)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        return self.issue("refreshed", self.refresh.pop(refresh_token.token))

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        print("revoked", type(token).__name__, flush=True)

    def issue(self, how, grant):
        print(how, "for", grant.resource, flush=True)
        access, refresh = secrets.token_hex(), secrets.token_hex()
        terms = {"client_id": grant.client_id, "scopes": grant.scopes, "resource": grant.resource}
        self.access[access] = AccessToken(token=access, **terms)
        self.refresh[refresh] = RefreshToken(token=refresh, **terms)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)


provider = Provider()
auth = AuthSettings(
    issuer_url=URL,
    resource_server_url=f"{URL}/mcp",
    validate_token_resource=True,
    required_scopes=["notes"],
    client_registration_options=ClientRegistrationOptions(enabled=True, valid_scopes=["notes"]),
    revocation_options=RevocationOptions(enabled=True),
)
server = MCPServer("notes", auth_server_provider=provider, auth=auth, log_level="WARNING")


@server.tool()
def use_up_token() -> str:
    """Returns the caller's token, which is not accepted again."""
    return provider.access.pop(get_access_token().token).token


server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
