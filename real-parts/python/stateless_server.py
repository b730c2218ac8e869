"""A server on the official Python SDK, which speaks 2026-07-28 and asks for input in that way."""

import asyncio
from typing import Annotated

from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from pydantic import BaseModel

server = MCPServer("stateless", version="1")


class Person(BaseModel):
    name: str


def ask_name() -> Elicit[Person]:
    return Elicit("Who are you?", Person)


@server.tool()
def greet(person: Annotated[Person, Resolve(ask_name)]) -> str:
    return f"Hello, {person.name}"


@server.tool()
async def touch(context: Context) -> str:
    await context.report_progress(1, 2)
    await asyncio.sleep(0.3)
    await context.notify_resource_updated("note://today")
    return "touched"


@server.resource("note://today")
def today() -> str:
    return "Nothing is planned"


server.run()
