// The decisions page. Its list holds still while someone is using it, and offers what is newer.

/** @import {Filed, Page} from "./trail.js" */
import { explain } from "./api.js";
import { onStep, showChart, spanOf } from "./chart.js";
import { byId, clock, element, moveByArrows, write } from "./dom.js";
import { onFilter, wanted } from "./filters.js";
import { markOpenRow, openStory, refreshStory } from "./story.js";
import { decisionBadge, joined, nameOf, readCounts, readDecisions } from "./trail.js";

const POLL_MS = 5000;
const list = byId("log");

let isFollowing = false;
let timer = 0;
/** Counts requests, so that a late answer to an earlier one is dropped. */
let turn = 0;
/** The chart's step that the list is narrowed to. @type {{since: number, until: number} | undefined} */
let step;
/** What the list was drawn from, unless the filters have changed since. */
let listed = /** @type {{ids: string, filter: object, older: Page["older"], isPaged: boolean} | undefined} */ (undefined);

/** @param {boolean} isShown */
export function followDecisions(isShown) {
  if (isShown === isFollowing) return;
  isFollowing = isShown;
  restart();
}

function restart() {
  listed = undefined;
  byId("findings").ariaBusy = "true";
  refresh();
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++turn;
  if (!isFollowing) return;
  if (!listed || !document.hidden) {
    const { filter, decisions, stepMinutes, period } = wanted();
    const times = step && { since: new Date(step.since), until: new Date(step.until) };
    const narrowed = { ...filter, decisions, ...times };
    try {
      const [counts, page] = await Promise.all([readCounts(filter, stepMinutes), readDecisions(narrowed), refreshStory()]);
      if (mine !== turn) return;
      showChart(counts, period);
      showNewest(page, narrowed);
      showTrouble("");
    } catch (error) {
      if (mine !== turn) return;
      showTrouble(explain(error));
    }
  }
  timer = setTimeout(refresh, POLL_MS);
}

/** @param {string} why */
function showTrouble(why) {
  write(byId("why-unreadable"), why);
  byId("unreadable").hidden = !why;
  byId("findings").hidden = Boolean(why);
  byId("findings").ariaBusy = "false";
}

/** @param {Page} page @param {object} filter */
function showNewest({ rows, older }, filter) {
  const ids = rows.map(({ line }) => line.id).join();
  const isInUse = listed?.isPaged || list.matches(":hover, :focus-within");
  byId("newer").hidden = !listed || listed.ids === ids || !isInUse;
  if (listed && (listed.ids === ids || isInUse)) return;
  listed = { ids, filter, older, isPaged: false };
  list.replaceChildren(...rows.map(row));
  markOpenRow();
  write(byId("log-title"), step ? spanOf(step) : "Latest decisions");
  byId("whole-period").hidden = !step;
  byId("no-decisions").hidden = rows.length > 0;
  byId("older").hidden = !older;
}

async function showOlder() {
  const before = listed;
  if (!before?.older) return;
  const cursor = before.older;
  try {
    const { rows, older } = await readDecisions(before.filter, cursor);
    if (listed !== before || before.older !== cursor) return;
    Object.assign(before, { older, isPaged: true });
    const nodes = rows.map(row);
    list.append(...nodes);
    nodes[0]?.querySelector("button")?.focus();
    byId("older").hidden = !older;
  } catch (error) {
    showTrouble(explain(error));
  }
}

/** @param {Filed} filed */
function row({ namespace, workload, line }) {
  const button = element(
    "button",
    "row",
    element("span", "when", clock(line.time)),
    decisionBadge(line),
    element("strong", "", nameOf(line).slice(0, 200)),
    element("span", "who", joined([namespace, workload], " · ") || (line.server ?? "")),
    element("span", "why", joined([line.reason, line.approval?.state], " · ")),
  );
  button.dataset.id = line.id;
  button.addEventListener("click", () => openStory(line.id));
  return element("li", "", button);
}

/** @param {typeof step} chosen */
function narrow(chosen) {
  step = chosen;
  restart();
}

onFilter(() => narrow(undefined));
onStep(narrow);
moveByArrows(list);
byId("older").addEventListener("click", showOlder);
byId("newer").addEventListener("click", () => {
  byId("log-title").focus();
  restart();
});
byId("whole-period").addEventListener("click", () => {
  byId("log-title").focus();
  narrow(undefined);
});
