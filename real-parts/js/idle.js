// A handler `act` that does nothing, for the benchmark: `idle.js mcp` serves it as an MCP tool, and
// `idle.js restate` as a Restate service. It prints its URL.

import { once } from "node:events";
import http from "node:http";
import http2 from "node:http2";
import { json } from "node:stream/consumers";

import * as restate from "@restatedev/restate-sdk";

const act = async () => "done";

const methods = {
  initialize: () => ({ protocolVersion: "2025-06-18", capabilities: { tools: {} }, serverInfo: { name: "idle", version: "1" } }),
  ping: () => ({}),
  "tools/list": () => ({ tools: [{ name: "act", inputSchema: { type: "object" } }] }),
  "tools/call": async () => ({ content: [{ type: "text", text: await act() }] }),
};

async function mcp(request, response) {
  if (request.method !== "POST") {
    return response.writeHead(405).end();
  }
  const { id, method } = await json(request);
  if (id === undefined) {
    return response.writeHead(202).end();
  }
  const answer = method in methods ? { result: await methods[method]() } : { error: { code: -32601, message: "no such method" } };
  response.setHeader("content-type", "application/json").end(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
}

const server =
  process.argv[2] === "mcp"
    ? http.createServer(mcp)
    : http2.createServer(restate.createEndpointHandler({ services: [restate.service({ name: "idle", handlers: { act } })], logger: () => {} }));
await once(server.listen(0, "127.0.0.1"), "listening");
console.log(`http://127.0.0.1:${server.address().port}`);
