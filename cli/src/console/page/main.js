// Follows the queue and sends answers. After the first look, only the person changes the selection.

/** @import {Choice, Item} from "./api.js" */
import { Failure, answer, enter, isWaiting, keyOf, readQueue } from "./api.js";
import { showDetail } from "./detail.js";
import { byId, draw, element, write } from "./dom.js";
import { clearRows, showRows } from "./list.js";

const POLL_MS = 1000;
const DISCONNECTED = "The console has stopped or cannot be reached. Start it again for a new link.";
const reason = /** @type {HTMLInputElement} */ (byId("reason"));

/** @type {Map<string, Item>} */
let known = new Map();
/** @type {Item | undefined} */
let selected;
/** Half-typed reasons. @type {Map<string, string>} */
const drafts = new Map();
let user = "";
let showsWaiting = true;
let isLive = false;
let isSending = false;

const waiting = () => [...known.values()].filter(isWaiting);
const nextWaiting = () => waiting().find((item) => item !== selected && !hasVoted(item));
/** @param {Item} item */
const hasVoted = (item) => item.spec.votes?.some((vote) => vote.user === user) ?? false;

function render() {
  const count = waiting().length;
  const key = selected && keyOf(selected);
  document.title = `${count ? `(${count}) ` : ""}Approvals · Callward`;
  write(byId("waiting-count"), String(count));
  byId("show-waiting").ariaPressed = String(showsWaiting);
  byId("show-decided").ariaPressed = String(!showsWaiting);
  write(byId("no-rows"), showsWaiting ? "No calls are waiting." : "Nothing has been decided lately.");
  showRows([...known.values()].filter((item) => isWaiting(item) === showsWaiting), known, key, select);
  byId("unselected").hidden = Boolean(selected);
  byId("detail").hidden = !selected;
  const [title, text] = count
    ? [count === 1 ? "1 call is waiting" : `${count} calls are waiting`, "Choose one to see what it would do."]
    : ["All clear", "When a policy escalates a call, it appears here at once."];
  write(byId("unselected-title"), title);
  write(byId("unselected-text"), text);
  if (key && selected) {
    selected = known.get(key) ?? { ...selected, outlook: "This approval is no longer listed." };
    showDetail(selected);
    renderAnswer(selected, known.has(key));
  }
}

/** @param {Item} item @param {boolean} isListed */
function renderAnswer(item, isListed) {
  const needsMe = isListed && isWaiting(item) && !hasVoted(item);
  // An approval can be taken back until it is spent.
  byId("answer").hidden = !isListed || !(isWaiting(item) || item.phase === "Approved");
  byId("approve").toggleAttribute("disabled", !isLive || !needsMe);
  byId("reject").toggleAttribute("disabled", !isLive);
  byId("next").hidden = needsMe || !nextWaiting();
}

/** @param {Item | undefined} item */
function select(item) {
  selected = item;
  reason.value = (item && drafts.get(keyOf(item))) ?? "";
  byId("refusal").hidden = true;
  render();
  byId("reading").scrollTo(0, 0);
  byId(item ? "tool" : "show-waiting").focus({ preventScroll: true });
}

/** @param {Choice} decision */
async function send(decision) {
  if (!selected || isSending) return;
  const key = keyOf(selected);
  isSending = true;
  byId("refusal").hidden = true;
  try {
    known.set(key, await answer(selected, decision, reason.value.trim()));
    drafts.delete(key);
    if (selected && keyOf(selected) === key) {
      reason.value = "";
      byId("outlook").focus();
    }
  } catch (error) {
    write(byId("refusal"), error instanceof Failure ? error.message : DISCONNECTED);
    byId("refusal").hidden = false;
  }
  isSending = false;
  render();
}

/** @param {"Live" | "Error" | "Disconnected"} state */
function showConnection(state, trouble = "") {
  isLive = state === "Live";
  write(byId("connection"), state);
  byId("connection").dataset.tone = state;
  byId("connection").hidden = false;
  write(byId("trouble"), trouble);
  byId("trouble").hidden = isLive;
}

async function refresh() {
  const queue = await readQueue();
  user = queue.user;
  draw(byId("identity"), [user, queue.place], ([who, place]) => [
    element("strong", "", who),
    element("span", "", ` in ${place}`),
  ]);
  // The reply to an answer can be ahead of the queue.
  const votes = (/** @type {Item} */ item) => item.spec.votes?.length ?? 0;
  known = new Map(
    queue.items.map((item) => {
      const before = known.get(keyOf(item));
      return [keyOf(item), before && votes(before) > votes(item) ? before : item];
    }),
  );
  const isFirstLook = byId("approvals").hidden;
  byId("approvals").hidden = false;
  // On a phone the call would cover the queue.
  if (isFirstLook && matchMedia("(width > 760px)").matches) selected = nextWaiting();
}

/** @param {string} lockedTitle */
async function follow(lockedTitle) {
  try {
    await refresh();
    showConnection("Live");
  } catch (error) {
    if (!(error instanceof Failure)) showConnection("Disconnected", DISCONNECTED);
    else if (error.isLockedOut) return lock(lockedTitle);
    else showConnection("Error", `${error.message} Trying again; what is shown may be out of date.`);
  }
  render();
  setTimeout(follow, POLL_MS, "This browser's session has ended");
}

/** @param {string} title */
function lock(title) {
  for (const id of ["approvals", "identity", "connection", "trouble"]) byId(id).hidden = true;
  write(byId("locked-title"), title);
  byId("locked").hidden = false;
}

/** @param {boolean} isWaitingTab */
function showTab(isWaitingTab) {
  showsWaiting = isWaitingTab;
  clearRows();
  render();
}

byId("show-waiting").addEventListener("click", () => showTab(true));
byId("show-decided").addEventListener("click", () => showTab(false));
byId("back").addEventListener("click", () => select(undefined));
byId("next").addEventListener("click", () => select(nextWaiting()));
for (const choice of /** @type {const} */ (["approve", "reject"])) {
  // The second half of a double click on a row can land on a button that has just taken its place.
  byId(choice).addEventListener("click", (event) => event.detail < 2 && send(choice));
}
reason.addEventListener("input", () => selected && drafts.set(keyOf(selected), reason.value));
// A new link for the same port changes only the fragment, which loads nothing by itself.
addEventListener("hashchange", () => location.reload());

const token = location.hash.slice(1);
history.replaceState(null, "", "/");
// A spent link is no failure in the browser that holds the secret, so the first look decides.
if (token) await enter(token).catch(() => {});
follow(token ? "This link has already been used" : "This console is for another browser");
