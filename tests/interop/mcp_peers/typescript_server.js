// The tool server on the current TypeScript SDK, which no longer serves HTTP+SSE.
import { McpServer } from "@modelcontextprotocol/server";
import { z } from "zod";
import { mcpListener } from "./typescript_listener.js";
import { awaitProgressSeen, markingTool, readHandbook, RESOURCE, serve, TOOLS_TO_CALL } from "./typescript_shared.js";

function makeServer() {
  const server = new McpServer({ name: "ops", version: "1" });
  const inputSchema = z.object({ folder: z.string() });
  const outputSchema = z.object({ result: z.string() });
  for (const name of TOOLS_TO_CALL) server.registerTool(name, { inputSchema, outputSchema }, markingTool(name));
  server.registerTool("long_report", { inputSchema }, async ({ folder }, { mcpReq }) => {
    const progressToken = mcpReq._meta?.progressToken;
    await mcpReq.notify({ method: "notifications/progress", params: { progressToken, progress: 1, total: 2 } });
    return awaitProgressSeen(folder);
  });
  server.registerResource("handbook", RESOURCE, {}, readHandbook);
  return server;
}

serve((transport) => mcpListener(makeServer, transport));
