// What the peers on both major versions of the TypeScript SDK have in common.
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { inspect } from "node:util";

/** @typedef {{url: string, server: string, transport: string, revision: string, folder: string, held?: string}} Job */

// The allowed call comes last, to show that the session outlives the refusals.
export const TOOLS_TO_CALL = ["drop_database", "deploy_service", "undeclared_tool", "query_log"];
export const RESOURCE = "docs://handbook";

/** @param {string} text */
export const textResult = (text) => ({ content: [{ type: /** @type {const} */ ("text"), text }] });

export const readHandbook = () => ({ contents: [{ uri: RESOURCE, text: "Be careful." }] });

/** @param {string} folder @param {string} name */
export const mark = (folder, name) => writeFileSync(join(folder, name), "");

/** @param {string} name */
export const markingTool =
  (name) =>
  (/** @type {{folder: string}} */ { folder }) => {
    mark(folder, name);
    const result = `${name} ran ☃`;
    return { ...textResult(result), structuredContent: { result } };
  };

/**
 * Holds the result back until the client has the notification, which a buffering proxy prevents.
 * @param {string} folder
 */
export async function awaitProgressSeen(folder) {
  for (let attempt = 0; attempt < 2500; attempt++) {
    if (existsSync(join(folder, "progress_seen"))) return textResult("seen");
    await sleep(20);
  }
  return textResult("unseen");
}

/** @param {(transport: string) => http.RequestListener} makeListener */
export function serve(makeListener) {
  const plan = JSON.parse(process.argv[2]);
  const identity = { cert: readFileSync(plan.chain), key: readFileSync(plan.key) };
  for (const { port, transport, tls } of plan.endpoints) {
    const listener = makeListener(transport);
    (tls ? https.createServer(identity, listener) : http.createServer(listener)).listen(port, "127.0.0.1");
  }
}

/** @param {(job: Job) => Promise<object>} converse */
export async function answerJobs(converse) {
  for await (const line of createInterface(process.stdin)) {
    const gaveUp = sleep(120_000, { error: "timed out" }, { ref: false });
    const report = converse(JSON.parse(line)).catch((error) => ({ error: inspect(error) }));
    console.log(JSON.stringify(await Promise.race([report, gaveUp])));
  }
  process.exit();
}
