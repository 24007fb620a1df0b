// The queue, and sending answers. After the first look, only the person changes the selection.

/** @import {Choice, Item, Queue} from "./api.js" */
import { answer, explain, isWaiting, keyOf } from "./api.js";
import { showDetail } from "./detail.js";
import { byId, write } from "./dom.js";
import { clearRows, showRows } from "./list.js";

const reason = /** @type {HTMLInputElement} */ (byId("reason"));

/** @type {Map<string, Item>} */
let known = new Map();
/** @type {Item | undefined} */
let selected;
/** Half-typed reasons. @type {Map<string, string>} */
const drafts = new Map();
let user = "";
let showsWaiting = true;
let isFirstLook = true;
let isLive = false;
let isSending = false;

const waiting = () => [...known.values()].filter(isWaiting);
const nextWaiting = () => waiting().find((item) => item !== selected && !hasVoted(item));
/** @param {Item} item */
const hasVoted = (item) => item.spec.votes?.some((vote) => vote.user === user) ?? false;

function render() {
  const count = waiting().length;
  const key = selected && keyOf(selected);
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
  byId("to-story").hidden = !item.spent;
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
    write(byId("refusal"), explain(error));
    byId("refusal").hidden = false;
  }
  isSending = false;
  render();
}

/** @param {Queue | undefined} queue Absent while it cannot be read. */
export function showQueue(queue) {
  isLive = Boolean(queue);
  if (queue) learn(queue);
  render();
}

/** @param {Queue} queue */
function learn(queue) {
  user = queue.user;
  // The reply to an answer can be ahead of the queue.
  const votes = (/** @type {Item} */ item) => item.spec.votes?.length ?? 0;
  known = new Map(
    queue.items.map((item) => {
      const before = known.get(keyOf(item));
      return [keyOf(item), before && votes(before) > votes(item) ? before : item];
    }),
  );
  // On a phone the call would cover the queue.
  if (isFirstLook && matchMedia("(width > 760px)").matches) selected = nextWaiting();
  isFirstLook = false;
}

/** The decision that the selected approval let through. */
export const selectedDecision = () => selected?.spent?.decision;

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
