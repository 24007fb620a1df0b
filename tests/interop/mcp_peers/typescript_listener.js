// Serves both families of revisions on one URL with the current TypeScript SDK.
import { randomUUID } from "node:crypto";
import { toNodeHandler } from "@modelcontextprotocol/node";
import {
  createMcpHandler,
  isLegacyRequest,
  WebStandardStreamableHTTPServerTransport,
} from "@modelcontextprotocol/server";

/**
 * @param {() => import("@modelcontextprotocol/server").McpServer} makeServer
 * @param {string} replies "json" or "stream"
 */
export function mcpListener(makeServer, replies) {
  const json = replies === "json";
  const modern = createMcpHandler(makeServer, { legacy: "reject", responseMode: json ? "json" : "sse" });
  /** @type {Map<string, WebStandardStreamableHTTPServerTransport>} */
  const sessions = new Map();

  async function newSession() {
    const transport = new WebStandardStreamableHTTPServerTransport({
      enableJsonResponse: json,
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id) => void sessions.set(id, transport),
    });
    await makeServer().connect(transport);
    return transport;
  }

  return toNodeHandler({
    async fetch(request) {
      if (!(await isLegacyRequest(request))) return modern.fetch(request);
      const session = sessions.get(request.headers.get("mcp-session-id") ?? "") ?? (await newSession());
      return session.handleRequest(request);
    },
  });
}
