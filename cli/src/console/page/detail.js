// One call in full.

/** @import {Factor, Item, Vote} from "./api.js" */
import { byId, clock, definitions, draw, element, relative, showPhase, write } from "./dom.js";

/** The most that one factor can add. */
const FULL_BAR = 60;

/** @param {Item} item */
export function showDetail(item) {
  const { call, votes = [] } = item.spec;
  write(byId("tool"), call.tool);
  showPhase(byId("phase"), item.phase);
  write(byId("explanation"), call.explanation);
  write(byId("description"), call.description ?? "");
  byId("description").hidden = !call.description;
  byId("cut").hidden = !call.cut;
  write(byId("request"), call.request);
  for (const part of /** @type {const} */ (["headers", "query", "arguments", "preview"])) {
    write(byId(part), item[part]);
    byId(part).hidden = byId(`${part}-title`).hidden = !item[part];
  }
  write(byId("score"), String(call.score));
  draw(byId("factors"), call.factors, (factors) => factors.map(factorBar));
  draw(byId("facts"), facts(item), definitions);
  draw(byId("votes"), votes, () => votes.map(voteLine));
  write(byId("outlook"), item.outlook);
}

/** @param {Factor} factor */
export function factorBar({ factor, label, points }) {
  const fill = element("span", points >= FULL_BAR / 2 ? "fill high" : "fill");
  fill.style.width = `${(100 * points) / FULL_BAR}%`;
  return element(
    "li",
    "",
    element("span", "factor", factor.replaceAll("_", " ")),
    element("span", "", label),
    element("span", "points", `+${points}`),
    element("span", "track", fill),
  );
}

/** @param {Item} item */
function facts({ name, namespace, phase, terms, spec: { agent, call, askedAt, expiresAt } }) {
  return [
    ["Asked by", agent.workload],
    ["For the verified user", call.user],
    ["Pod", agent.pod],
    ["Service account", agent.serviceAccount],
    ["Server", `${call.server}, in ${call.environment}`],
    ["Tool version", call.version],
    ["Policy", call.policy],
    ["Needs", terms],
    ["Asked", relative(askedAt)],
    [phase === "Expired" ? "Expired" : "Expires", phase === "Spent" ? "" : relative(expiresAt)],
    ["Name", namespace ? `${namespace}/${name}` : name],
  ];
}

/** @param {Vote} vote */
export function voteLine({ user, time, decision, reason }) {
  const verb = element("strong", decision, decision === "approve" ? "Approved" : "Rejected");
  return element("li", "", verb, ` by ${user} at ${clock(time, "short")}`, reason ? `: ${reason}` : "");
}
