"""A chat client on the official MCP SDK. It asks for a release, and waits for the outcome."""

import asyncio
import json
import os
import sys

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client


def say(**facts):
    print(json.dumps(facts), flush=True)


async def main(service, url, *arguments):
    if url.startswith("http"):
        headers = {"Authorization": f"Bearer {os.environ['TOKEN']}"}
        http = httpx2.AsyncClient(headers=headers, timeout=60)
        server = streamable_http_client(url, http_client=http)
    else:
        server = StdioServerParameters(command=url, args=list(arguments))
    async with Client(server, read_timeout_seconds=60) as client:

        async def call(tool, **arguments):
            return (await client.call_tool(tool, arguments)).structured_content

        tools = [tool.name for tool in (await client.list_tools()).tools]
        logs = await call("deploy_logs", service=service)
        request = await call("deploy_release", service=service, image=f"{service}:2")
        say(version=client.protocol_version, tools=tools, logs=logs, request=request)
        waits = 0
        while request["state"] in ("auth-required", "working"):
            request = await call("task_status", taskId=request["taskId"])
            waits += 1
        say(waits=waits, request=request)


asyncio.run(main(*sys.argv[1:]))
