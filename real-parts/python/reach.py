"""How the MCP clients reach a server: by a URL with the token in $TOKEN, or by a command."""

import os

import httpx2
from mcp import StdioServerParameters
from mcp.client.streamable_http import streamable_http_client


def reach(url, *arguments):
    if not url.startswith("http"):
        return StdioServerParameters(command=url, args=list(arguments))
    headers = {"Authorization": f"Bearer {os.environ['TOKEN']}"}
    return streamable_http_client(url, http_client=httpx2.AsyncClient(headers=headers, timeout=60))
