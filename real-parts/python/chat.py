"""A chat client on the official MCP SDK. It asks for a release, and waits for the outcome."""

import asyncio
import json
import sys

from mcp import Client
from reach import reach


def say(**facts):
    print(json.dumps(facts), flush=True)


async def main(service, *server):
    async with Client(reach(*server), read_timeout_seconds=60) as client:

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
