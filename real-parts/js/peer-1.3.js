// A peer on the official JavaScript SDK 1.3, as ../README.md describes.

import assert from "node:assert/strict";
import { createPublicKey, generateKeyPairSync, randomUUID } from "node:crypto";
import { once } from "node:events";
import { json } from "node:stream/consumers";
import { promisify } from "node:util";

import * as a2a from "@a2a-js/sdk";
import { ClientFactory, JsonRpcTransportFactory, RestTransportFactory } from "@a2a-js/sdk/client";
import { GrpcTransportFactory } from "@a2a-js/sdk/client/grpc";
import * as server from "@a2a-js/sdk/server";
import { UserBuilder, agentCardHandler, jsonRpcHandler, restHandler } from "@a2a-js/sdk/server/express";
import { A2AService, grpcService } from "@a2a-js/sdk/server/grpc";
import grpc from "@grpc/grpc-js";
import express from "express";

const { TaskState } = a2a;
const hanging = new Map();

const executor = {
  async execute({ taskId, contextId, task, userMessage }, bus) {
    const status = (state) =>
      bus.publish(server.AgentEvent.statusUpdate(a2a.TaskStatusUpdateEvent.fromJSON({ taskId, contextId, status: { state } })));
    const submitted = { id: taskId, contextId, status: { state: "TASK_STATE_SUBMITTED" } };
    bus.publish(server.AgentEvent.task(task ?? a2a.Task.fromJSON(submitted)));
    status("TASK_STATE_WORKING");
    const text = userMessage.parts[0].content.value;
    if (text === "hang") {
      await new Promise((canceled) => hanging.set(taskId, canceled));
      status("TASK_STATE_CANCELED");
    } else if (text === "ask") {
      status("TASK_STATE_INPUT_REQUIRED");
    } else {
      const artifact = { artifactId: "echo", parts: [{ text }] };
      bus.publish(server.AgentEvent.artifactUpdate(a2a.TaskArtifactUpdateEvent.fromJSON({ taskId, contextId, artifact })));
      status("TASK_STATE_COMPLETED");
    }
  },
  async cancelTask(taskId) {
    hanging.get(taskId)();
  },
};

async function agent() {
  const app = express();
  const listener = app.listen(0, "127.0.0.1");
  await once(listener, "listening");
  const url = `http://127.0.0.1:${listener.address().port}`;
  const card = a2a.AgentCard.fromJSON({
    name: "peer",
    description: "A peer",
    version: "1",
    capabilities: { streaming: true, pushNotifications: true },
  });
  const configs = new server.InMemoryPushNotificationStore();
  const sender = new server.DefaultPushNotificationSender(configs);
  const requestHandler = new server.DefaultRequestHandler(card, new server.InMemoryTaskStore(), executor, undefined, configs, sender);
  const options = { requestHandler, userBuilder: UserBuilder.noAuthentication };

  const rpc = new grpc.Server();
  rpc.addService(A2AService, grpcService(options));
  const port = await promisify(rpc.bindAsync.bind(rpc))("127.0.0.1:0", grpc.ServerCredentials.createInsecure());
  const interfaces = { JSONRPC: `${url}/rpc`, "HTTP+JSON": `${url}/rest`, GRPC: `127.0.0.1:${port}` };
  for (const [protocolBinding, at] of Object.entries(interfaces)) {
    card.supportedInterfaces.push({ url: at, protocolBinding, protocolVersion: "1.0", tenant: "" });
  }
  app.use("/.well-known/agent-card.json", agentCardHandler({ agentCardProvider: requestHandler }));
  app.use("/rpc", jsonRpcHandler(options));
  app.use("/rest", restHandler(options));
  console.log(url);
}

function verifier({ keys }) {
  return a2a.verifyAgentCardSignature(async (kid) => createPublicKey({ key: keys.find((it) => it.kid === kid), format: "jwk" }));
}

async function client(url, binding, webhook) {
  const get = async (name) => (await fetch(`${url}/.well-known/${name}.json`)).json();
  await verifier(await get("jwks"))(await get("agent-card"));
  const Transport = { JSONRPC: JsonRpcTransportFactory, "HTTP+JSON": RestTransportFactory, GRPC: GrpcTransportFactory }[binding];
  const agent = await new ClientFactory({ transports: [new Transport()] }).createFromUrl(url);
  const call = { serviceParameters: { authorization: "Bearer secret" } };
  const request = (text, taskId, configuration) =>
    a2a.SendMessageRequest.fromJSON({ message: { messageId: randomUUID(), role: "ROLE_USER", taskId, parts: [{ text }] }, configuration });

  const done = await agent.sendMessage(request("hello"), call);
  assert.equal(done.status.state, TaskState.TASK_STATE_COMPLETED);
  assert.equal(done.artifacts[0].parts[0].content.value, "hello");

  const kinds = [];
  for await (const event of agent.sendMessageStream(request("hello"), call)) {
    kinds.push(event.payload.$case);
  }
  assert.deepEqual(kinds, ["task", "statusUpdate", "artifactUpdate", "statusUpdate"]);

  const asked = await agent.sendMessage(request("ask"), call);
  assert.equal(asked.status.state, TaskState.TASK_STATE_INPUT_REQUIRED);
  const config = a2a.TaskPushNotificationConfig.fromJSON({ taskId: asked.id, url: webhook, token: "t" });
  await agent.createTaskPushNotificationConfig(config, call);
  assert.equal((await agent.sendMessage(request("this", asked.id), call)).status.state, TaskState.TASK_STATE_COMPLETED);

  const { id } = await agent.sendMessage(request("hang", undefined, { returnImmediately: true }), call);
  const canceled = await agent.cancelTask(a2a.CancelTaskRequest.fromJSON({ id }), call);
  assert.equal(canceled.status.state, TaskState.TASK_STATE_CANCELED);
}

// With "typed", it signs the SDK's own card object, and prints that as the SDK's server would.
async function sign(form) {
  const { privateKey, publicKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  const signer = a2a.generateAgentCardSignature(privateKey, { alg: "ES256", kid: "k", typ: "JOSE" });
  const given = await json(process.stdin);
  const card = await signer(form === "typed" ? a2a.AgentCard.fromJSON(given) : given);
  console.log(JSON.stringify({ card, keys: { keys: [{ ...publicKey.export({ format: "jwk" }), kid: "k" }] } }));
}

async function verify() {
  const { card, keys } = await json(process.stdin);
  await verifier(keys)(card);
}

await { agent, client, sign, verify }[process.argv[2]](...process.argv.slice(3));
