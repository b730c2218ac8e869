// A chat client on the official MCP SDK. It asks for a release, and waits for the outcome.

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [service, url, ...args] = process.argv.slice(2);
const requestInit = { headers: { authorization: `Bearer ${process.env.TOKEN}` } };
const transport = url.startsWith("http")
  ? new StreamableHTTPClientTransport(new URL(url), { requestInit })
  : new StdioClientTransport({ command: url, args });
const client = new Client({ name: "chat", version: "1" });
await client.connect(transport);
const call = async (name, input) => (await client.callTool({ name, arguments: input })).structuredContent;

const tools = (await client.listTools()).tools.map((tool) => tool.name);
const logs = await call("deploy_logs", { service });
let request = await call("deploy_release", { service, image: `${service}:2` });
console.log(JSON.stringify({ version: transport.protocolVersion, tools, logs, request }));
let waits = 0;
for (; ["auth-required", "working"].includes(request.state); waits++) {
  request = await call("task_status", { taskId: request.taskId });
}
console.log(JSON.stringify({ waits, request }));
await client.close();
