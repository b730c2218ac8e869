// A client on the official MCP SDK. It takes the steps in $STEPS, and prints what each gives.
//
// A step is {method, params}. With `until`, it is repeated until its result is no error. With
// `expect`, the client then waits for that notification.

import { setTimeout as sleep } from "node:timers/promises";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { CreateMessageRequestSchema, ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const [url, ...args] = process.argv.slice(2);
const requestInit = { headers: { authorization: `Bearer ${process.env.TOKEN}` } };
const transport = url.startsWith("http")
  ? new StreamableHTTPClientTransport(new URL(url), { requestInit })
  : new StdioClientTransport({ command: url, args });
const client = new Client({ name: "steps", version: "1" }, { capabilities: { sampling: {}, elicitation: {} } });
client.setRequestHandler(CreateMessageRequestSchema, ({ params }) => ({
  role: "assistant",
  model: "echo",
  content: { type: "text", text: `sampled ${params.messages[0].content.text}` },
}));
client.setRequestHandler(ElicitRequestSchema, () => ({ action: "accept", content: { name: "Ann" } }));
const heard = new Set();
client.fallbackNotificationHandler = async ({ method }) => void heard.add(method);
await client.connect(transport);

async function take({ method, params }) {
  const progress = [];
  const options = { onprogress: (step) => progress.push(step.progress) };
  const methods = {
    greeting: () => ({ server: client.getServerVersion(), instructions: client.getInstructions() }),
    "tools/list": () => client.listTools(),
    "tools/call": () => client.callTool(params, undefined, options),
    "resources/list": () => client.listResources(),
    "resources/templates/list": () => client.listResourceTemplates(),
    "resources/read": () => client.readResource(params),
    watch: () => client.subscribeResource(params),
    "prompts/list": () => client.listPrompts(),
    "prompts/get": () => client.getPrompt(params),
    "completion/complete": () => client.complete(params),
  };
  try {
    // The SDK drops progress that arrives together with the result, so only the first is sure.
    return { result: await methods[method](), progress: progress.slice(0, 1) };
  } catch (error) {
    return { error: error.message };
  }
}

for (const step of JSON.parse(process.env.STEPS)) {
  let outcome = await take(step);
  while (step.until && (outcome.error || outcome.result.isError)) {
    await sleep(200);
    outcome = await take(step);
  }
  while (step.expect && !heard.has(step.expect)) {
    await sleep(50);
  }
  console.log(JSON.stringify(outcome));
}
await client.close();
