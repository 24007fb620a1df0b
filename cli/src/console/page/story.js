// One call from its proposal to its result.

/** @import {Check, Filed, Line, Outcome, Story} from "./trail.js" */
import { explain } from "./api.js";
import { factorBar, voteLine } from "./detail.js";
import { byId, clock, definitions, draw, element, write } from "./dom.js";
import { decisionBadge, joined, nameOf, readStory, requestOf } from "./trail.js";

/** @type {Record<string, string>} */
const APPROVAL_STATES = {
  pending: "It was not yet approved when its wait ended, so the agent was told that it is pending.",
  approved: "It was approved, and the approval was spent on this call.",
  rejected: "It was rejected.",
  expired: "The approval expired.",
  used: "Another call used the approval.",
  abandoned: "The agent stopped waiting.",
  unused: "The policy changed, so the approval was not used.",
};
/** After this long, no more of a story is expected, unless it has an approval. */
const SETTLED_MS = 600_000;

/** @type {string | undefined} */
let openId;
let isSettled = false;

const rows = () => [...byId("log").querySelectorAll("button")];

export function markOpenRow() {
  for (const row of rows()) row.ariaCurrent = String(row.dataset.id === openId);
}

/** Without an id, closes it. @param {string | undefined} id */
export function openStory(id) {
  const from = rows().find((row) => row.dataset.id === openId);
  openId = id;
  isSettled = false;
  markOpenRow();
  write(byId("story-title"), "Loading…");
  write(byId("stages"), "");
  byId("story-trouble").hidden = true;
  byId("story").hidden = !id;
  (id ? byId("story-title") : (from ?? byId("log-title"))).focus();
  refreshStory();
}

export async function refreshStory() {
  const id = openId;
  if (!id || isSettled) return;
  try {
    const story = await readStory(id);
    if (id !== openId) return;
    const { line } = story.decision;
    isSettled = !line.approval && Date.now() - Date.parse(line.time) > SETTLED_MS;
    write(byId("story-title"), nameOf(line).slice(0, 200));
    draw(byId("stages"), story, stages);
    byId("story-trouble").hidden = true;
  } catch (error) {
    if (id !== openId) return;
    if (!byId("stages").querySelector("li")) write(byId("story-title"), "No story");
    write(byId("story-trouble"), explain(error));
    byId("story-trouble").hidden = false;
  }
}

/** @param {Story} story */
function stages(story) {
  const { line } = story.decision;
  const all = [proposed(story.decision), checked(line), decided(line), approved(story), ran(story), undone(story.outcome)];
  return all.filter((stage) => stage !== undefined);
}

/** @param {string} title @param {string} tone @param {(Node | "" | false | null | undefined)[]} parts */
const stage = (title, tone, ...parts) =>
  element("li", `stage ${tone}`, element("h3", "", title), ...parts.filter((part) => part instanceof Node));

/** @param {(string | null | undefined)[][]} pairs */
const facts = (...pairs) => element("dl", "pairs", ...definitions(pairs));

/** @param {(string | Node)[]} words */
const sentence = (...words) => element("p", "", ...words);

/** @param {string} title @param {string | null | undefined} text */
const block = (title, text) => text && element("div", "", element("h4", "", title), element("pre", "", text));

/** @param {string} words @param {string | null | undefined} id */
function link(words, id) {
  if (!id) return "";
  const button = element("button", "link", words);
  button.addEventListener("click", () => openStory(id));
  return button;
}

/** @param {string[] | undefined} fields */
const leftOut = (fields) => fields && sentence(`Too long for the store, so only in the pod's log: ${fields.join(", ")}.`);

/** @param {Filed} filed */
function proposed({ namespace, workload, pod, line }) {
  const { contract, user, claimed } = line;
  return stage(
    "Proposed",
    "",
    contract?.description && sentence(contract.description),
    facts(
      ["Time", clock(line.time)],
      ["By", joined([workload, namespace], " in ")],
      ["Pod", pod],
      ["Server", line.server],
      ["Tool version", contract?.version],
      ["Asked for", line.requested],
      ["Resembles", line.resembles],
      ["For the verified user", user && `${user.subject}, from ${user.issuer}`],
      ...Object.entries(claimed ?? {}).map(([claim, value]) => [`Claimed ${claim}`, value]),
      ["Body", line.body],
    ),
    block("Request", requestOf(line)),
    block("Headers", line.headers),
    block("Query", line.query),
    block("Arguments", line.arguments),
    leftOut(line.abridged),
  );
}

/** @param {Line} line */
function checked({ policy, policy_version, environment, score, factors, checks = [] }) {
  const bars = Object.entries(factors ?? {}).map(([factor, share]) => factorBar({ factor, ...share }));
  return stage(
    "Checked",
    "",
    facts(["Policy", policy], ["Policy version", policy_version], ["Environment", environment], ["Risk score", score?.toString()]),
    bars.length > 0 && element("ul", "factors", ...bars),
    checks.length > 0 && element("ul", "checks", ...checks.map(checkLine)),
  );
}

/** @param {Check} check */
function checkLine({ policy, name, result, error, decision }) {
  const finding = joined([result.replaceAll("_", " "), error], ": ");
  return element("li", "", element("strong", "", name), ` of ${policy}: ${finding} `, link("See its read", decision));
}

/** @param {Line} line */
function decided(line) {
  return stage(
    "Decided",
    line.decision,
    sentence(decisionBadge(line), " ", line.explanation),
    facts(["Reason", line.reason], ["Decided by", line.decided_by], ["Id", line.id]),
    link("See the call that it repeats", line.repeat_of),
  );
}

/** @param {Story} story */
function approved({ decision: { line }, approval: history }) {
  if (!line.approval) return;
  const { name, state, approvers = [], reason } = line.approval;
  const { votes = [], spent_by: spender } = history.at(-1) ?? {};
  const answer = [[state === "approved" ? "Approved by" : "Answered by", approvers.join(", ")], ["Their reason", reason]];
  return stage(
    "Approval",
    { approved: "allow", rejected: "deny" }[state] ?? "escalate",
    sentence(APPROVAL_STATES[state] ?? state),
    votes.length > 0 && element("ul", "votes", ...votes.map(voteLine)),
    facts(...(votes.length > 0 ? [] : answer), ["Name", name]),
    spender !== line.id && link("See the call that used the approval", spender),
  );
}

/** @param {Story} story */
function ran({ decision: { line }, outcome }) {
  if (outcome) {
    const { time, status, duration_us, error, abridged } = outcome;
    const took = `${(duration_us / 1000).toFixed(1)} ms`;
    const result = facts(["Status", status?.toString()], ["Took", took], ["Ended", clock(time)], ["Error", error]);
    return stage("Ran", error || Number(status) >= 400 ? "deny" : "allow", result, leftOut(abridged));
  }
  if (line.mode === "shadow") return stage("Not enforced", "", sentence("A shadow decision stops nothing."));
  if (line.repeat_of && line.decision === "audit") return stage("Not run again", "", sentence("It got the first call's result."));
  const passed = ["allow", "audit"].includes(line.decision) || line.approval?.state === "approved";
  if (passed) return stage("Let through", "", sentence("No result is on record."));
  return stage("Not run", "", sentence("Callward did not let this call through."));
}

/** @param {Outcome | null} outcome */
function undone(outcome) {
  if (!outcome?.compensation) return;
  const { server, tool, method, url, error, arguments: given } = outcome.compensation;
  if (error) return stage("Compensation", "", sentence(`How to undo it is not known: ${error}`));
  return stage(
    "Compensation",
    "",
    sentence(element("strong", "", joined([tool, server], " on ")), " would undo it. Callward never sends this."),
    block("Request", joined([method, url], " ")),
    block("Arguments", given),
  );
}

const wantedId = /** @type {HTMLInputElement} */ (byId("wanted-id"));
wantedId.addEventListener("keydown", ({ key }) => key === "Enter" && openStory(wantedId.value.trim()));
byId("close-story").addEventListener("click", () => openStory(undefined));
byId("story").addEventListener("keydown", ({ key }) => key === "Escape" && openStory(undefined));
