// A real `oidc-provider` on loopback, set up to behave as one company's documentation says of its
// own: `COMPANY CLIENT_ID AUDIENCE`. Its sign-in page takes any `name`. `ann` is in the group sre,
// and `crowded` is in too many groups.

import { createHash, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";

import Provider, { errors } from "oidc-provider";

const [company, clientId, audience] = process.argv.slice(2);
const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const url = `http://127.0.0.1:${server.address().port}`;

const hash = (text) => createHash("sha256").update(text).digest("hex");
const guid = (text) => hash(text).replace(/(.{8})(.{4})(.{4})(.{4})(.{12}).*/, "$1-$2-$3-$4-$5");
const groups = (name) => (name === "ann" ? ["sre"] : []);
const STANDARD = ["openid", "email", "profile"];
const OUR_API = "urn:the-api";
const ENTRA_SCOPES = ["approve", "skill:*"].map((scope) => `api://${audience}/${scope}`);

const entraClaims = (name) => ({
  oid: guid(name),
  tid: guid("tenant"),
  uti: randomUUID(),
  ver: "2.0",
  roles: groups(name),
  ...(name === "crowded" ? { _claim_names: { groups: "src1" }, _claim_sources: { src1: { endpoint: `${url}/graph` } } } : { groups: groups(name) }),
});

// `isForApi` says whether a request gets a JWT for the gate, and not an opaque access token.
const { scopes, idClaims, issuer = url, discovery, isForApi = () => false, accessClaims, refusal } = {
  google: {
    scopes: STANDARD,
    idClaims: (name) => ({ hd: name === "outsider" ? undefined : "example.com", azp: clientId }),
  },
  okta: {
    scopes: [...STANDARD, "offline_access", "groups"],
    idClaims: (name, scope) => (scope.includes("groups") ? { groups: groups(name) } : {}),
  },
  auth0: {
    issuer: `${url}/`,
    discovery: { mfa_challenge_endpoint: `${url}/mfa/challenge` },
    scopes: [...STANDARD, "offline_access", "approve"],
    isForApi: (params) => params.audience === audience,
    accessClaims: (name, { scope }) => ({ aud: [audience, `${url}/userinfo`], scope, permissions: groups(name) }),
  },
  entra: {
    discovery: { cloud_instance_name: "microsoftonline.com" },
    scopes: [...STANDARD, "offline_access", ...ENTRA_SCOPES],
    idClaims: entraClaims,
    isForApi: (params) => params.scope?.includes("api://"),
    accessClaims: (name, { scope }) => ({ ...entraClaims(name), azpacr: "1", scp: scope.replaceAll(`api://${audience}/`, "") }),
    refusal: (query) => (query.has("resource") && "AADSTS901002") || (query.get("prompt") === "consent" && "AADSTS90094"),
  },
  keycloak: {
    scopes: [...STANDARD, "offline_access"],
    idClaims: () => ({ typ: "ID" }),
    isForApi: () => true,
    accessClaims: (name) => ({ typ: "Bearer", scope: "openid email profile", preferred_username: name, realm_access: { roles: groups(name) } }),
  },
}[company];

const isPairwise = company === "entra";
const client = (id, path) => ({
  client_id: id,
  client_secret: "secret",
  application_type: "native",
  grant_types: ["authorization_code", ...(scopes.includes("offline_access") ? ["refresh_token"] : [])],
  redirect_uris: [`http://127.0.0.1${path}`],
  subject_type: isPairwise ? "pairwise" : "public",
});
const provider = new Provider(issuer, {
  clients: [client(clientId, "/console/callback"), client("assistant", "/callback")],
  scopes: scopes.filter((scope) => !scope.startsWith("api://")),
  claims: { openid: ["sub", "email", "email_verified", "hd", "azp", "typ", "groups", ...Object.keys(entraClaims("crowded"))] },
  conformIdTokenClaims: false,
  discovery,
  extraParams: ["audience"],
  subjectTypes: [isPairwise ? "pairwise" : "public"],
  pairwiseIdentifier: (_context, name, { clientId: id }) => hash(`${name} ${id}`),
  findAccount: (_context, name) => ({
    accountId: name,
    claims: (_use, scope) => ({ sub: name, email: `${name}@example.com`, email_verified: true, ...idClaims?.(name, scope) }),
  }),
  features: {
    devInteractions: { enabled: false },
    resourceIndicators: {
      enabled: true,
      defaultResource: ({ oidc }) => (isForApi(oidc.params) ? OUR_API : undefined),
      useGrantedResource: () => true,
      getResourceServerInfo(_context, resource) {
        if (resource !== OUR_API) {
          throw new errors.InvalidTarget();
        }
        return { audience, scope: scopes.filter((scope) => scope !== "offline_access").join(" "), accessTokenFormat: "jwt" };
      },
    },
  },
  formats: {
    customizers: {
      // None of these companies marks an access token as `at+jwt` by default.
      jwt(_context, token, jwt) {
        const { scope = "", client_id: azp, ...rest } = jwt.payload;
        jwt.header = { typ: "JWT" };
        jwt.payload = { ...rest, azp, ...accessClaims(token.accountId, { scope }) };
      },
    },
  },
  issueRefreshToken: () => scopes.includes("offline_access"),
});

async function signIn(request, response) {
  const accountId = new URL(request.url, url).searchParams.get("name");
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  grant.addResourceScope(OUR_API, params.scope);
  return provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
}

const protocol = provider.callback();
server.on("request", (request, response) => {
  const { pathname, searchParams: query } = new URL(request.url, url);
  if (pathname === "/auth") {
    const unknown = query.get("scope").split(" ").find((scope) => !scopes.includes(scope));
    const problem = refusal?.(query) || (unknown && `invalid_scope: ${unknown}`);
    if (problem) {
      return response.writeHead(400).end(problem);
    }
    // None of them takes RFC 8707's parameter by default.
    query.delete("resource");
    request.url = `${pathname}?${query}`;
  }
  return (pathname.startsWith("/interaction/") ? signIn : protocol)(request, response);
});
console.log(issuer);
