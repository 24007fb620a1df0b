// The audit trail's records, which docs/audit.md describes, and how they are named on the page.

/** @import {Vote} from "./api.js" */
import { askTrail } from "./api.js";
import { element } from "./dom.js";

/**
 * @typedef {"allow" | "audit" | "escalate" | "deny"} Decision
 * @typedef {{policy: string, name: string, result: string, error?: string, decision?: string}} Check
 * @typedef {"id" | "time" | "mode" | "reason" | "explanation" | "environment" | "policy_version"} Always
 * @typedef {"server" | "tool" | "requested" | "resembles" | "policy" | "decided_by" | "repeat_of" | "destination"
 *   | "method" | "path" | "digest" | "body" | "headers" | "query" | "arguments"} Sometimes
 * @typedef {object} Parts
 * @property {Decision} decision
 * @property {number | null} score
 * @property {Record<string, {label: string, points: number}> | null} [factors]
 * @property {Check[]} [checks]
 * @property {{name: string, state: string, approvers?: string[], reason?: string}} [approval]
 * @property {{version: string | null, description: string | null}} [contract]
 * @property {{issuer: string, subject: string}} [user]
 * @property {Record<string, string>} [claimed]
 * @property {string[]} [abridged]
 * @typedef {Record<Always, string> & Partial<Record<Sometimes, string | null>> & Parts} Line
 * @typedef {{namespace: string, workload: string, pod: string, line: Line}} Filed
 * @typedef {Partial<Record<"server" | "tool" | "method" | "url" | "arguments" | "error", string>>} Compensation
 * @typedef {object} Outcome
 * @property {string} time
 * @property {number | null} status
 * @property {number} duration_us
 * @property {string | null} error
 * @property {Compensation} [compensation]
 * @property {string[]} [abridged]
 * @typedef {{state: string, time: string, votes?: Vote[], spent_by?: string | null}} ApprovalLine
 * @typedef {{decision: Filed, approval: ApprovalLine[], outcome: Outcome | null}} Story
 * @typedef {{rows: Filed[], older: object | null}} Page
 * @typedef {{time: string, decision: Decision, count: number}} Count
 */

/** @param {object} filter @param {object | null} before @returns {Promise<Page>} */
export const readDecisions = (filter, before = null) => askTrail({ decisions: { filter, before } });

/** @param {object} filter @param {number} stepMinutes @returns {Promise<Count[]>} */
export const readCounts = (filter, stepMinutes) => askTrail({ counts: { filter, stepMinutes } });

/** @param {string} id @returns {Promise<Story>} */
export const readStory = (id) => askTrail({ story: { id } });

/** @param {(string | null | undefined)[]} parts @param {string} between */
export const joined = (parts, between) => parts.filter(Boolean).join(between);

/** @param {Line} line */
export const requestOf = (line) => joined([line.method, joined([line.destination, line.path], "")], " ");

/** @param {Line} line */
export const nameOf = (line) => line.tool || line.requested || requestOf(line) || "A connection";

/** @param {Line} line */
export function decisionBadge({ decision, mode }) {
  const badge = element("span", "badge", mode === "shadow" ? `would ${decision}` : decision);
  badge.dataset.tone = decision;
  return badge;
}
