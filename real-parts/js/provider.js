// A real OAuth 2 provider on loopback. Its tokens are JWTs that last as many seconds as the argument says.

import { once } from "node:events";
import { createServer } from "node:http";

import Provider from "oidc-provider";

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const url = `http://127.0.0.1:${server.address().port}`;

const provider = new Provider(url, {
  clients: [{ client_id: "gate", client_secret: "marker secret: +/%", grant_types: ["client_credentials"], response_types: [] }],
  features: {
    clientCredentials: { enabled: true },
    devInteractions: { enabled: false },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_context, audience) => ({ audience, scope: "deploy", accessTokenFormat: "jwt" }),
    },
  },
  ttl: { ClientCredentials: Number(process.argv[2]) },
});
server.on("request", provider.callback());
console.log(url);
