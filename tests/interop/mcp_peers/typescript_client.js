// The scripted agent on the current TypeScript SDK.
import { Client, SSEClientTransport, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { answerJobs, mark, RESOURCE, TOOLS_TO_CALL } from "./typescript_shared.js";

await answerJobs(async ({ url, transport, revision, folder, held }) => {
  const onprogress = () => mark(folder, "progress_seen");
  const client = new Client(
    { name: "agent", version: "1" },
    revision >= "2026-07-28" ? { versionNegotiation: { mode: "auto" } } : { supportedProtocolVersions: [revision] },
  );
  try {
    await client.connect(new (transport === "sse" ? SSEClientTransport : StreamableHTTPClientTransport)(new URL(url)));
    /** @type {Record<string, unknown>} */
    const report = { revision: client.getNegotiatedProtocolVersion(), list: await client.listTools() };
    if (held) {
      report.held = await client.callTool({ name: held, arguments: { folder } }, { onprogress });
      return report;
    }
    for (const name of TOOLS_TO_CALL) report[name] = await client.callTool({ name, arguments: { folder } });
    report.resource = await client.readResource({ uri: RESOURCE });
    if (transport !== "json") {
      report.long_report = await client.callTool({ name: "long_report", arguments: { folder } }, { onprogress });
    }
    return report;
  } finally {
    await client.close();
  }
});
