// Puts text on the page, and only ever as text.

/** Controls, direction marks, and whatever else is blank without being a space or a new line. */
const UNSEEN = /((?![ \n])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])/u;

const PHASES = { Pending: "Waiting", Approved: "Approved", Rejected: "Rejected", Spent: "Let through", Expired: "Expired" };

/** @type {WeakMap<Element, string>} */
const drawnFrom = new WeakMap();

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} text */
function spelledOut(text) {
  return text.split(UNSEEN).map((part, index) => {
    if (index % 2 === 0) return part;
    const mark = document.createElement("mark");
    mark.textContent = `\\u{${part.codePointAt(0)?.toString(16)}}`;
    return mark;
  });
}

/** @param {string} tag @param {string} className @param {(string | Node)[]} children */
export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  for (const child of children) made.append(...(typeof child === "string" ? spelledOut(child) : [child]));
  return made;
}

/** The entries of a `dl`, without those that have no value. @param {(string | null | undefined)[][]} pairs */
export const definitions = (pairs) =>
  pairs.flatMap(([name, value]) =>
    name && value ? element("div", "", element("dt", "", name), element("dd", "", value)) : [],
  );

/**
 * Leaves `parent` alone while `data` is the same, so that selected text stays selected.
 * @template T
 * @param {Element} parent @param {T} data @param {(data: T) => (string | Node)[]} children
 */
export function draw(parent, data, children) {
  const source = JSON.stringify(data);
  if (drawnFrom.get(parent) !== source) parent.replaceChildren(...children(data));
  drawnFrom.set(parent, source);
}

/** @param {Element} parent @param {string} text */
export const write = (parent, text) => draw(parent, text, spelledOut);

/** @param {HTMLElement} badge @param {keyof typeof PHASES} phase */
export function showPhase(badge, phase) {
  write(badge, PHASES[phase]);
  badge.dataset.tone = phase;
}

/** With the date, unless that is today. @param {string | number} time @param {"short" | "medium"} timeStyle */
export function clock(time, timeStyle = "medium") {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  const day = isToday ? "" : `${date.toLocaleDateString([], { month: "short", day: "numeric" })}, `;
  // Some languages put a narrow space in a time, which would be spelled out.
  return (day + date.toLocaleTimeString([], { timeStyle })).replace(/\s/g, " ");
}

/** @param {string} time */
export function relative(time) {
  const seconds = (Date.parse(time) - Date.now()) / 1000;
  const minutes = Math.floor(Math.abs(seconds) / 60);
  if (minutes === 0) return seconds > 5 ? "in under a minute" : "just now";
  const span = minutes < 120 ? `${minutes} min` : `${Math.floor(minutes / 60)} h`;
  return seconds > 0 ? `in ${span}` : `${span} ago`;
}

/** Up and Down move between the buttons of a list's rows. @param {HTMLElement} list */
export function moveByArrows(list) {
  list.addEventListener("keydown", (event) => {
    if (event.key !== "ArrowDown" && event.key !== "ArrowUp") return;
    event.preventDefault();
    const row = document.activeElement?.parentElement;
    const neighbour = event.key === "ArrowDown" ? row?.nextElementSibling : row?.previousElementSibling;
    neighbour?.querySelector("button")?.focus();
  });
}
