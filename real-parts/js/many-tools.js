// A server on the official MCP SDK for the benchmark. It has as many tools as its argument says, and
// each returns its text.

import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { z } from "zod";

const server = new McpServer({ name: "many-tools", version: "1" });
const names = ["write", ...Array.from({ length: Number(process.argv[2]) - 1 }, (_, n) => `read_${n}`)];
for (const name of names) {
  const inputSchema = { text: z.string().describe("What to return"), limit: z.number().optional() };
  server.registerTool(name, { description: `The tool ${name}`, inputSchema }, ({ text }) => ({
    content: [{ type: "text", text }],
  }));
}
await server.connect(new StdioServerTransport());
