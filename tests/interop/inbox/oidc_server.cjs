// An OpenID Connect provider, built on oidc-provider. Its arguments are its port, the client's secret and the client's
// redirect URI. Its sign-in page accepts any claims and any authentication level (`acr`). A claim `auth_time` backdates
// the sign-in, and a claim `error` refuses it. It prints a line of JSON for each request for a code or a token.
const { writeSync } = require("node:fs");
const { text } = require("node:stream/consumers");
const { pathToFileURL } = require("node:url");

const [port, client_secret, callback] = process.argv.slice(2);
const FORM = `<!doctype html><link rel="icon" href="data:,">
  <form method="post"><input name="claims"><input name="acr"><button>Continue</button></form>`;
const accounts = new Map();
console.info = console.warn; // The library's notices stay out of the log.

import(pathToFileURL(require.resolve("oidc-provider"))).then(({ default: Provider }) => {
  const provider = new Provider(`http://127.0.0.1:${port}`, {
    clients: [{ client_id: "gate", client_secret, redirect_uris: [callback] }],
    acrValues: ["password", "mfa"],
    claims: { openid: ["sub", "acr"], email: ["email", "email_verified", "xms_edov"], groups: ["groups", "tenants"] },
    pkce: { required: () => true },
    features: { devInteractions: { enabled: false } },
    findAccount: (_, accountId) => ({ accountId, claims: () => accounts.get(accountId) }),
    renderError: (ctx, error) => (ctx.body = error),
    // Grant every requested scope, so that no consent page is shown.
    async loadExistingGrant({ oidc }) {
      const grant = new provider.Grant({ clientId: "gate", accountId: oidc.session.accountId });
      grant.addOIDCScope(oidc.params.scope);
      await grant.save();
      return grant;
    },
  });

  provider.use(async (ctx, next) => {
    if (!ctx.path.startsWith("/interaction/")) {
      await next();
      const line = { path: ctx.path, status: ctx.status, ...ctx.oidc?.params };
      if (["/auth", "/token"].includes(ctx.path)) writeSync(1, JSON.stringify(line) + "\n");
    } else if (ctx.method === "GET") {
      ctx.body = FORM;
    } else {
      const form = new URLSearchParams(await text(ctx.req));
      const claims = JSON.parse(form.get("claims"));
      accounts.set(claims.sub, claims);
      const login = { accountId: claims.sub, acr: form.get("acr"), ts: claims.auth_time };
      ctx.redirect(await provider.interactionResult(ctx.req, ctx.res, claims.error ? claims : { login }));
    }
  });
  provider.listen(Number(port), "127.0.0.1");
});
