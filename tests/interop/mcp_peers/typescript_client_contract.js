// The agent of test_contract_sdks.py, on either major version of the TypeScript SDK.
// It lists the tools, and then makes each round's calls at once.
import * as current from "@modelcontextprotocol/client";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport } from "@modelcontextprotocol/sdk/client/sse.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { answerJobs } from "./typescript_shared.js";

/** @typedef {{name: string, arguments: Record<string, unknown>}} Call */
/** @typedef {import("./typescript_shared.js").Job & {client: string, rounds: Call[][]}} Job */

const ABOUT = { name: "agent", version: "1" };

/** @param {Job} job */
async function connect({ client: sdk, url, transport, revision }) {
  if (sdk.endsWith("-v1")) {
    const client = new Client(ABOUT);
    await client.connect(new (transport === "sse" ? SSEClientTransport : StreamableHTTPClientTransport)(new URL(url)));
    return client;
  }
  const client = new current.Client(
    ABOUT,
    revision >= "2026-07-28" ? { versionNegotiation: { mode: "auto" } } : { supportedProtocolVersions: [revision] },
  );
  const Transport = transport === "sse" ? current.SSEClientTransport : current.StreamableHTTPClientTransport;
  await client.connect(new Transport(new URL(url)));
  return client;
}

await answerJobs(async (given) => {
  const job = /** @type {Job} */ (given);
  const client = await connect(job);
  /** @type {string[]} */
  const complaints = [];
  client.onerror = (error) => complaints.push(error.message);
  try {
    const { tools } = await client.listTools();
    const rounds = [];
    for (const calls of job.rounds) rounds.push(await Promise.all(calls.map((call) => client.callTool(call))));
    return { tools, rounds, complaints: [...complaints] };
  } finally {
    await client.close();
  }
});
