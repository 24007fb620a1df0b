// Lets the browser in, follows the queue, and switches between the two pages.

/** @import {Queue} from "./api.js" */
import { Failure, enter, explain, isWaiting, readQueue } from "./api.js";
import { selectedDecision, showQueue } from "./approvals.js";
import { followDecisions } from "./decisions.js";
import { byId, draw, element, write } from "./dom.js";
import { offerNamespaces } from "./filters.js";
import { openStory } from "./story.js";

const POLL_MS = 1000;
const PAGES = { approvals: { name: "Approvals", path: "/" }, decisions: { name: "Decisions", path: "/decisions" } };

/** @type {keyof typeof PAGES} */
let page = location.pathname === PAGES.decisions.path ? "decisions" : "approvals";
/** The last that could be read. @type {Queue | undefined} */
let queue;

function render() {
  if (!queue) return;
  const count = queue.items.filter(isWaiting).length;
  document.title = `${count ? `(${count}) ` : ""}${PAGES[page].name} · Callward`;
  draw(byId("identity"), [queue.user, queue.place], ([who, place]) => [
    element("strong", "", who),
    element("span", "", who ? ` in ${place}` : place),
  ]);
  write(byId("backlog"), String(count));
  write(byId("why-none"), queue.whyNone ? `Why not: ${queue.whyNone}` : "");
  offerNamespaces(queue.spansNamespaces);
  for (const name of Object.keys(PAGES)) byId(`to-${name}`).ariaCurrent = name === page ? "page" : null;
  byId("pages").hidden = false;
  byId("backlog").hidden = page === "approvals" || count === 0;
  byId("approvals").hidden = page !== "approvals" || Boolean(queue.whyNone);
  byId("no-approvals").hidden = page !== "approvals" || !queue.whyNone;
  byId("decisions").hidden = page !== "decisions";
  followDecisions(page === "decisions");
}

/** @param {keyof typeof PAGES} wanted */
function turnTo(wanted) {
  page = wanted;
  history.replaceState(null, "", PAGES[page].path);
  render();
}

/** @param {"Live" | "Error" | "Disconnected"} state */
function showConnection(state, trouble = "") {
  write(byId("connection"), state);
  byId("connection").dataset.tone = state;
  byId("connection").hidden = false;
  write(byId("trouble"), trouble);
  byId("trouble").hidden = !trouble;
}

/** @param {string} lockedTitle */
async function follow(lockedTitle) {
  try {
    const isFirstLook = !queue;
    queue = await readQueue();
    if (isFirstLook && queue.whyNone) turnTo("decisions");
    showConnection("Live");
    showQueue(queue);
  } catch (error) {
    if (!(error instanceof Failure)) showConnection("Disconnected", explain(error));
    else if (error.isLockedOut) return lock(lockedTitle);
    else showConnection("Error", `${error.message} Trying again; what is shown may be out of date.`);
    showQueue(undefined);
  }
  render();
  setTimeout(follow, POLL_MS, "This browser's session has ended");
}

/** @param {string} title */
function lock(title) {
  const all = ["pages", "approvals", "no-approvals", "decisions", "identity", "connection", "trouble"];
  for (const id of all) byId(id).hidden = true;
  followDecisions(false);
  write(byId("locked-title"), title);
  byId("locked").hidden = false;
}

byId("to-approvals").addEventListener("click", () => turnTo("approvals"));
byId("to-decisions").addEventListener("click", () => turnTo("decisions"));
byId("to-story").addEventListener("click", () => {
  turnTo("decisions");
  openStory(selectedDecision());
});
// A new link for the same port changes only the fragment, which loads nothing by itself.
addEventListener("hashchange", () => location.reload());

const token = location.hash.slice(1);
turnTo(page);
// A spent link is no failure in the browser that holds the secret, so the first look decides.
if (token) await enter(token).catch(() => {});
follow(token ? "This link has already been used" : "This console is for another browser");
