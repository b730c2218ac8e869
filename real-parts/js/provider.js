// A real OpenID provider on loopback. Its tokens are JWTs that last as many seconds as the argument says.
// Its sign-in page takes any name, and everyone is in the group sre.

import { once } from "node:events";
import { createServer } from "node:http";

import Provider from "oidc-provider";

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const url = `http://127.0.0.1:${server.address().port}`;
const life = Number(process.argv[2]);
const secret = "marker secret: +/%";
const scope = "deploy approve skill:*";

// A native client's redirect may be on any loopback port.
const forPeople = { application_type: "native", grant_types: ["authorization_code", "refresh_token"] };
const provider = new Provider(url, {
  clients: [
    { client_id: "gate", client_secret: secret, grant_types: ["client_credentials"], response_types: [] },
    { client_id: "chat", client_secret: "secret", grant_types: ["client_credentials"], response_types: [] },
    { ...forPeople, client_id: "console", client_secret: secret, redirect_uris: ["http://127.0.0.1/console/callback"] },
    { ...forPeople, client_id: "countersign-cli", token_endpoint_auth_method: "none", redirect_uris: ["http://127.0.0.1/callback"] },
  ],
  features: {
    clientCredentials: { enabled: true },
    devInteractions: { enabled: false },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_context, audience) => ({ audience, scope, accessTokenFormat: "jwt" }),
    },
  },
  extraTokenClaims: (_context, { accountId }) => accountId && { groups: ["sre"], email: `${accountId}@example.com` },
  pkce: { required: () => true },
  rotateRefreshToken: true,
  ttl: { AccessToken: life, ClientCredentials: life },
});

async function signIn(request, response) {
  const accountId = new URL(request.url, url).searchParams.get("name");
  if (!accountId) {
    response.setHeader("content-type", "text/html");
    return response.end("<link rel=icon href=data:,><form><input name=name aria-label=Name><button>Continue</button></form>");
  }
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope("openid offline_access");
  grant.addResourceScope(params.resource, scope);
  return provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
}

const protocol = provider.callback();
server.on("request", (request, response) => (request.url.startsWith("/interaction/") ? signIn : protocol)(request, response));
console.log(url);
