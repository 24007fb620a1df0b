// The tool server on version 1 of the TypeScript SDK. It keeps no sessions, except over HTTP+SSE.
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { SSEServerTransport } from "@modelcontextprotocol/sdk/server/sse.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { z } from "zod";
import { awaitProgressSeen, markingTool, readHandbook, RESOURCE, serve, TOOLS_TO_CALL } from "./typescript_shared.js";

/** @typedef {import("node:http").RequestListener} Listener */

function makeServer() {
  const server = new McpServer({ name: "ops", version: "1" });
  const inputSchema = { folder: z.string() };
  const outputSchema = { result: z.string() };
  for (const name of TOOLS_TO_CALL) server.registerTool(name, { inputSchema, outputSchema }, markingTool(name));
  server.registerTool("long_report", { inputSchema }, async ({ folder }, { _meta, sendNotification }) => {
    const progressToken = _meta?.progressToken ?? "";
    await sendNotification({ method: "notifications/progress", params: { progressToken, progress: 1, total: 2 } });
    return awaitProgressSeen(folder);
  });
  server.registerResource("handbook", RESOURCE, {}, readHandbook);
  return server;
}

/** @returns {Listener} */
function sseListener() {
  /** @type {Map<string, SSEServerTransport>} */
  const sessions = new Map();
  return async (request, response) => {
    const url = new URL(request.url ?? "", "http://localhost");
    const session = sessions.get(url.searchParams.get("sessionId") ?? "");
    if (request.method === "GET" && url.pathname === "/sse") {
      const transport = new SSEServerTransport("/messages", response);
      sessions.set(transport.sessionId, transport);
      await makeServer().connect(transport);
    } else if (session && url.pathname === "/messages") {
      await session.handlePostMessage(request, response);
    } else {
      response.writeHead(404).end();
    }
  };
}

/** @param {boolean} enableJsonResponse @returns {Listener} */
function statelessListener(enableJsonResponse) {
  return async (request, response) => {
    if (request.method !== "POST") return void response.writeHead(405).end();
    const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined, enableJsonResponse });
    await makeServer().connect(transport);
    await transport.handleRequest(request, response);
  };
}

serve((transport) => (transport === "sse" ? sseListener() : statelessListener(transport === "json")));
