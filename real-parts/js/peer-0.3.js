// A peer on the official JavaScript SDK 0.3, as ../README.md describes.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";

import { ClientFactory } from "a2a-js-0.3/client";
import { DefaultRequestHandler, InMemoryTaskStore } from "a2a-js-0.3/server";
import { UserBuilder, agentCardHandler, jsonRpcHandler } from "a2a-js-0.3/server/express";
import express from "express";

const hanging = new Map();

const executor = {
  async execute({ taskId, contextId, task, userMessage }, bus) {
    const status = (state) => bus.publish({ kind: "status-update", taskId, contextId, status: { state }, final: state !== "working" });
    if (!task) {
      bus.publish({ kind: "task", id: taskId, contextId, status: { state: "submitted" } });
    }
    status("working");
    const { text } = userMessage.parts[0];
    if (text === "hang") {
      await new Promise((canceled) => hanging.set(taskId, canceled));
      status("canceled");
    } else if (text === "ask") {
      status("input-required");
    } else {
      bus.publish({ kind: "artifact-update", taskId, contextId, artifact: { artifactId: "echo", parts: [{ kind: "text", text }] } });
      status("completed");
    }
    bus.finished();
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
  const capabilities = { streaming: true, pushNotifications: true };
  const card = { name: "peer", description: "A peer", version: "1", protocolVersion: "0.3.0", url: `${url}/rpc`, capabilities, skills: [] };
  const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), executor);
  app.use("/.well-known/agent-card.json", agentCardHandler({ agentCardProvider: requestHandler }));
  app.use("/rpc", jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }));
  console.log(url);
}

async function client(url, _binding, webhook) {
  const agent = await new ClientFactory().createFromUrl(url);
  const call = { serviceParameters: { authorization: "Bearer secret" } };
  const request = (text, taskId, configuration) => ({
    message: { kind: "message", messageId: randomUUID(), role: "user", taskId, parts: [{ kind: "text", text }] },
    configuration,
  });

  const done = await agent.sendMessage(request("hello"), call);
  assert.deepEqual([done.status.state, done.artifacts[0].parts], ["completed", [{ kind: "text", text: "hello" }]]);

  const kinds = [];
  for await (const event of agent.sendMessageStream(request("hello"), call)) {
    kinds.push(event.kind);
  }
  assert.deepEqual(kinds, ["task", "status-update", "artifact-update", "status-update"]);

  const asked = await agent.sendMessage(request("ask"), call);
  assert.equal(asked.status.state, "input-required");
  await agent.setTaskPushNotificationConfig({ taskId: asked.id, pushNotificationConfig: { url: webhook, token: "t" } }, call);
  assert.equal((await agent.sendMessage(request("this", asked.id), call)).status.state, "completed");

  const { id } = await agent.sendMessage(request("hang", undefined, { blocking: false }), call);
  assert.equal((await agent.cancelTask({ id }, call)).status.state, "canceled");
}

await { agent, client }[process.argv[2]](...process.argv.slice(3));
