// The tools, resources and prompts that the conformance suite asks for by name: one of each kind
// of exchange, not the whole set, since the test compares two scores and needs no perfect one.
import { localhostHostValidation } from "@modelcontextprotocol/node";
import { inputRequired, McpServer } from "@modelcontextprotocol/server";
import { z } from "zod";
import { mcpListener } from "./typescript_listener.js";
import { serve, textResult } from "./typescript_shared.js";

const BYTES = Buffer.from("some bytes").toString("base64");

/** @param {McpServer} server */
function addPlainTools(server) {
  const described = { description: "A fixture" };
  server.registerTool("test_simple_text", described, () => textResult("Some text."));
  server.registerTool("test_error_handling", described, () => ({ ...textResult("It failed."), isError: true }));
  server.registerTool("test_image_content", described, () => ({
    content: [{ type: "image", mimeType: "image/png", data: BYTES }],
  }));
  const inputSchema = z.object({ region: z.string().meta({ "x-mcp-header": "Region" }) });
  server.registerTool("test_routed_by_header", { ...described, inputSchema }, ({ region }) => textResult(region));
}

/** Tools during which the server speaks to the client. @param {McpServer} server */
function addTalkingTools(server) {
  const described = { description: "A fixture" };
  server.registerTool("test_tool_with_logging", described, async ({ mcpReq }) => {
    for (const line of ["started", "working", "done"]) await mcpReq.log("info", line);
    return textResult("Logged.");
  });
  server.registerTool("test_tool_with_progress", described, async ({ mcpReq }) => {
    const progressToken = mcpReq._meta?.progressToken;
    for (const progress of [0, 50, 100]) {
      await mcpReq.notify({ method: "notifications/progress", params: { progressToken, progress, total: 100 } });
      // The suite's client drops a notification that it reads together with the result.
      await new Promise((resolve) => setTimeout(resolve, 100));
    }
    return textResult("Finished.");
  });
  server.registerTool("test_sampling", described, async ({ mcpReq }) => {
    const messages = [{ role: "user", content: { type: "text", text: "Say hello." } }];
    const answer = await mcpReq.send({ method: "sampling/createMessage", params: { messages, maxTokens: 100 } });
    return textResult(JSON.stringify(answer));
  });
  server.registerTool("test_input_required_result_elicitation", described, ({ mcpReq }) => {
    if (mcpReq.inputResponses?.user_name) return textResult("Hello.");
    const question = inputRequired.elicit({ message: "Your name?", requestedSchema: z.object({ name: z.string() }) });
    return inputRequired({ inputRequests: { user_name: question } });
  });
}

function makeServer() {
  const server = new McpServer({ name: "conformance", version: "1" }, { capabilities: { logging: {} } });
  addPlainTools(server);
  addTalkingTools(server);
  server.registerResource("text", "test://static-text", { description: "A fixture" }, ({ href }) => ({
    contents: [{ uri: href, mimeType: "text/plain", text: "Some text." }],
  }));
  server.registerResource("binary", "test://static-binary", { description: "A fixture" }, ({ href }) => ({
    contents: [{ uri: href, mimeType: "image/png", blob: BYTES }],
  }));
  server.registerPrompt("test_simple_prompt", { description: "A fixture" }, () => ({
    messages: [{ role: "user", content: { type: "text", text: "A prompt." } }],
  }));
  return server;
}

serve((transport) => {
  const listener = mcpListener(makeServer, transport);
  const hostIsLocal = localhostHostValidation();
  return (request, response) => hostIsLocal(request, response) && listener(request, response);
});
