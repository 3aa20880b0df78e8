// An MCP server on the official TypeScript SDK, whose authorization server is oidc-provider. The arguments are their two
// ports. The provider's page accepts any user name. Each tool call, and each successful grant, prints a line.
const { writeSync } = require("node:fs");
const { createServer } = require("node:http");
const { text } = require("node:stream/consumers");
const { pathToFileURL } = require("node:url");
const { McpServer } = require("@modelcontextprotocol/sdk/server/mcp.js");
const { StreamableHTTPServerTransport } = require("@modelcontextprotocol/sdk/server/streamableHttp.js");

const [port, issuerPort] = process.argv.slice(2).map(Number);
const [resource, issuer] = [`http://127.0.0.1:${port}/mcp`, `http://127.0.0.1:${issuerPort}`];
const FORM = `<!doctype html><link rel="icon" href="data:,"><form method="post"><input name="user"><button>Allow</button></form>`;
const print = (line) => writeSync(1, line + "\n");
console.info = console.warn; // The library's notices stay out of the log.

import(pathToFileURL(require.resolve("oidc-provider"))).then(({ default: Provider }) => {
  const provider = new Provider(issuer, {
    scopes: ["openid", "offline_access", "notes"],
    features: {
      devInteractions: { enabled: false },
      registration: { enabled: true },
      revocation: { enabled: true },
      resourceIndicators: { getResourceServerInfo: (_, audience) => ({ scope: "notes", audience }) },
    },
    findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
    renderError: (ctx, error) => (ctx.body = error),
  });
  provider.on("grant.success", ({ oidc }) => print(`${oidc.params.grant_type} for ${oidc.account.accountId}`));
  provider.on("grant.revoked", () => print("revoked"));
  provider.use(async (ctx, next) => {
    if (!ctx.path.startsWith("/interaction/")) return next();
    if (ctx.method === "GET") return (ctx.body = FORM);
    const accountId = new URLSearchParams(await text(ctx.req)).get("user");
    const { params } = await provider.interactionDetails(ctx.req, ctx.res);
    const grant = new provider.Grant({ clientId: params.client_id, accountId });
    grant.addOIDCScope(params.scope);
    grant.addResourceScope(params.resource, "notes");
    const result = { login: { accountId }, consent: { grantId: await grant.save() } };
    ctx.redirect(await provider.interactionResult(ctx.req, ctx.res, result));
  });

  async function serve(request, response) {
    if (request.url === "/.well-known/oauth-protected-resource/mcp") {
      return response.end(JSON.stringify({ resource, authorization_servers: [issuer], scopes_supported: ["notes"] }));
    }
    const token = await provider.AccessToken.find(request.headers.authorization?.replace("Bearer ", ""));
    if (token?.aud !== resource) return response.writeHead(401, { "www-authenticate": "Bearer" }).end();
    if (request.method !== "POST") return response.writeHead(405).end();
    const server = new McpServer({ name: "notes", version: "1" });
    server.registerTool("use_up_token", { description: "The caller's token is not accepted again." }, async () => {
      print(`called by ${token.accountId}`);
      await token.destroy();
      return { content: [] };
    });
    const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
    await server.connect(transport);
    await transport.handleRequest(request, response);
  }
  provider.listen(issuerPort, "127.0.0.1", () => createServer(serve).listen(port, "127.0.0.1"));
});
