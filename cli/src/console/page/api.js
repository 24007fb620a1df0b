// Talks to the console's own server.

/**
 * @typedef {"approve" | "reject"} Choice
 * @typedef {{factor: string, label: string, points: number}} Factor
 * @typedef {{user: string, time: string, decision: Choice, reason?: string}} Vote
 * @typedef {object} Call
 * @property {string} server
 * @property {string} tool
 * @property {string} request
 * @property {string} [description]
 * @property {string} [version]
 * @property {string} [user]
 * @property {boolean} cut
 * @property {string} explanation
 * @property {number} score
 * @property {Factor[]} factors
 * @property {string} environment
 * @property {string} policy
 * @typedef {object} Spec
 * @property {{workload: string, pod: string, serviceAccount: string}} agent
 * @property {Call} call
 * @property {string} askedAt
 * @property {string} expiresAt
 * @property {Vote[]} [votes]
 * @typedef {object} Item
 * @property {string} name
 * @property {string} namespace
 * @property {"Pending" | "Approved" | "Rejected" | "Spent" | "Expired"} phase
 * @property {Spec} spec
 * @property {string} arguments
 * @property {{decision: string} | null} spent
 * @property {string} query
 * @property {string} headers
 * @property {string} preview
 * @property {string} terms
 * @property {string} outlook
 * @typedef {{user: string, place: string, spansNamespaces: boolean, whyNone: string | null, items: Item[]}} Queue
 */

const SECRET = "callward-secret";
/** Longer than the console waits for the audit store, so that its reason is the one shown. */
const TRAIL_PATIENCE_MS = 60_000;
const PATIENCE_MS = 20_000;
const DISCONNECTED = "The console has stopped or cannot be reached. Start it again for a new link.";

/** The server answered, and not with what was asked for. */
export class Failure extends Error {
  /** @param {number} status @param {string} why */
  constructor(status, why) {
    super(`${why.charAt(0).toUpperCase()}${why.slice(1)}.`);
    this.isLockedOut = status === 401;
  }
}

/** @param {unknown} error */
export const explain = (error) => (error instanceof Failure ? error.message : DISCONNECTED);

/** @param {string} path @param {RequestInit} request */
async function send(path, request = {}, credential = localStorage.getItem(SECRET)) {
  const headers = { authorization: `Bearer ${credential}` };
  const reply = await fetch(path, { signal: AbortSignal.timeout(PATIENCE_MS), ...request, headers });
  if (!reply.ok) throw new Failure(reply.status, await reply.text());
  return reply.json();
}

/** Trades the link's token for this browser's secret. @param {string} token */
export async function enter(token) {
  localStorage.setItem(SECRET, await send("/api/session", { method: "POST" }, token));
}

/** @returns {Promise<Queue>} */
export const readQueue = () => send("/api/queue");

/** @param {object} question */
export function askTrail(question) {
  const signal = AbortSignal.timeout(TRAIL_PATIENCE_MS);
  return send("/api/trail", { method: "POST", body: JSON.stringify(question), signal });
}

/** @param {Item} item @param {Choice} decision @param {string} reason @returns {Promise<Item>} */
export function answer({ namespace, name, spec: { askedAt } }, decision, reason) {
  const body = JSON.stringify({ target: { namespace, name, askedAt }, answer: { decision, reason } });
  return send("/api/answer", { method: "POST", body });
}

/** A name can be used again, so the time belongs to an approval's identity. @param {Item} item */
export const keyOf = (item) => `${item.namespace}/${item.name}/${item.spec.askedAt}`;

/** @param {Item} item */
export const isWaiting = (item) => item.phase === "Pending";
