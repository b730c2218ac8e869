// Finds a gate's provider as the official MCP SDK does, gets a token by client credentials, lists
// the tools, and prints them with the token.

import { ClientCredentialsProvider } from "@modelcontextprotocol/sdk/client/auth-extensions.js";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const authProvider = new ClientCredentialsProvider({ clientId: "chat", clientSecret: "secret", scope: "skill:* approve" });
const client = new Client({ name: "chat", version: "1" });
await client.connect(new StreamableHTTPClientTransport(new URL(process.argv[2]), { authProvider }));
const tools = (await client.listTools()).tools.map((tool) => tool.name);
console.log(JSON.stringify({ tools, token: (await authProvider.tokens()).access_token }));
await client.close();
