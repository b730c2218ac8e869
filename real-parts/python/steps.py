"""The same as js/steps.js, on the official Python SDK."""

import asyncio
import json
import os
import sys
import time
import warnings
from contextlib import AsyncExitStack

import httpx2
import mcp_types as types
from mcp import Client, MCPError
from reach import reach

# What a result of 2026-07-28 has, and one of an earlier revision does not.
OF_THE_REVISION = {"result_type", "ttl_ms", "cache_scope"}
SERVER_INFO = "io.modelcontextprotocol/serverInfo"


async def sample(_context, params):
    text = types.TextContent(type="text", text=f"sampled {params.messages[0].content.text}")
    return types.CreateMessageResult(role="assistant", model="echo", content=text)


async def elicit(_context, _params):
    return types.ElicitResult(action="accept", content={"name": "Ann"})


def plain(result):
    found = result.model_dump(
        mode="json", by_alias=True, exclude_none=True, exclude=OF_THE_REVISION
    )
    meta = {key: value for key, value in found.pop("_meta", {}).items() if key != SERVER_INFO}
    return found | ({"_meta": meta} if meta else {})


async def take(client, stack, step):
    params, progress = step.get("params", {}), []

    async def on_progress(done, _total, _message):
        progress.append(done)

    async def watch():
        if client.protocol_version < "2026":
            await client.subscribe_resource(params["uri"])
        else:
            await stack.enter_async_context(client.listen(resource_subscriptions=[params["uri"]]))
        return types.EmptyResult()

    def complete():
        is_prompt = params["ref"]["type"] == "ref/prompt"
        kind = types.PromptReference if is_prompt else types.ResourceTemplateReference
        return client.complete(kind(**params["ref"]), params["argument"])

    methods = {
        "tools/list": client.list_tools,
        "tools/call": lambda: client.call_tool(**params, progress_callback=on_progress),
        "resources/list": client.list_resources,
        "resources/templates/list": client.list_resource_templates,
        "resources/read": lambda: client.read_resource(**params),
        "watch": watch,
        "prompts/list": client.list_prompts,
        "prompts/get": lambda: client.get_prompt(**params),
        "completion/complete": complete,
    }
    if step["method"] == "greeting":
        greeting = {"server": plain(client.server_info), "instructions": client.instructions}
        return {"result": greeting}
    try:
        return {"result": plain(await methods[step["method"]]()), "progress": progress[:1]}
    except MCPError as error:
        return {"error": error.message}


async def main(*server):
    heard = set()

    async def hear(message):
        heard.add(getattr(message, "method", None))

    callbacks = {"sampling_callback": sample, "elicitation_callback": elicit}
    client = Client(reach(*server), message_handler=hear, cache=None, **callbacks)
    async with client, AsyncExitStack() as stack:
        for step in json.loads(os.environ["STEPS"]):
            outcome = await take(client, stack, step)
            while step.get("until") and ("error" in outcome or outcome["result"].get("isError")):
                await asyncio.sleep(0.2)
                outcome = await take(client, stack, step)
            while step.get("expect") and step["expect"] not in heard:
                await asyncio.sleep(0.05)
            print(json.dumps(outcome), flush=True)


warnings.simplefilter("ignore")
is_done = False
while not is_done:
    try:
        asyncio.run(main(*sys.argv[1:]))
        is_done = True
    # The SDK closes its whole client when a connection breaks, so this begins again.
    except* httpx2.TransportError:
        if not all(step.get("until") for step in json.loads(os.environ["STEPS"])):
            raise
        time.sleep(0.2)
