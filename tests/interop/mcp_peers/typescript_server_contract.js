// The server of test_contract_sdks.py, on the current TypeScript SDK.
import { appendFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { McpServer } from "@modelcontextprotocol/server";
import { z } from "zod";
import { mcpListener } from "./typescript_listener.js";
import { serve, textResult } from "./typescript_shared.js";

const text = z.string();
const owner = z.object({ name: text, pay: z.number() });
const customer = z.strictObject({ id: text, email: z.email(), ssn: z.int(), margin: z.number(), owner });
const task = z.object({ folder: text, customer: text, tenant: text });
const none = { inputSchema: z.object({}) };

/** @param {Record<string, unknown>} data */
const structured = (data) => ({ ...textResult(JSON.stringify(data)), structuredContent: data });

function makeServer() {
  const server = new McpServer({ name: "crm", version: "1" });
  server.registerTool("get_customer", { inputSchema: z.object({ id: text }), outputSchema: customer }, ({ id }) =>
    structured({ id, email: "ada@example.com", ssn: 78051120, margin: 0.4, owner: { name: "Zoë", pay: 9 } }),
  );
  server.registerTool("get_note", none, () => textResult("Write to ada@example.com."));
  server.registerTool("create_task", { inputSchema: task, outputSchema: z.object({ line: text }) }, async (asked) => {
    const line = `${asked.tenant} ${asked.customer}`;
    appendFileSync(join(asked.folder, "tasks"), `${line}\n`);
    // Lets the repeats catch up.
    await sleep(50);
    return structured({ line });
  });
  server.registerTool("echo_token", none, (_, { http }) => textResult(http?.req?.headers.get("authorization") ?? ""));
  server.registerTool("hang", none, () => sleep(600_000, textResult("late")));
  return server;
}

serve((transport) => mcpListener(makeServer, transport));
