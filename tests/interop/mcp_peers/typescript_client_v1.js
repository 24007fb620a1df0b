// The scripted agent on version 1 of the TypeScript SDK.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport } from "@modelcontextprotocol/sdk/client/sse.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { answerJobs, mark, RESOURCE, TOOLS_TO_CALL } from "./typescript_shared.js";

await answerJobs(async ({ url, transport, folder, held }) => {
  const onprogress = () => mark(folder, "progress_seen");
  const client = new Client({ name: "agent", version: "1" });
  const connection = new (transport === "sse" ? SSEClientTransport : StreamableHTTPClientTransport)(new URL(url));
  /** @type {Record<string, unknown>} */
  const report = {};
  // This SDK tells the agreed revision to the transport alone.
  const setProtocolVersion = connection.setProtocolVersion.bind(connection);
  connection.setProtocolVersion = (revision) => setProtocolVersion((report.revision = revision));
  try {
    await client.connect(connection);
    report.list = await client.listTools();
    if (held) {
      report.held = await client.callTool({ name: held, arguments: { folder } }, undefined, { onprogress });
      return report;
    }
    for (const name of TOOLS_TO_CALL) report[name] = await client.callTool({ name, arguments: { folder } });
    report.resource = await client.readResource({ uri: RESOURCE });
    if (transport !== "json") {
      const call = { name: "long_report", arguments: { folder } };
      report.long_report = await client.callTool(call, undefined, { onprogress });
    }
    return report;
  } finally {
    await client.close();
  }
});
