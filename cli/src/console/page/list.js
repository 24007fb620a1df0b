// The queue's rows, which hold still while someone is pointing at them.

/** @import {Item} from "./api.js" */
import { keyOf } from "./api.js";
import { byId, element, moveByArrows, relative, showPhase, write } from "./dom.js";

const list = byId("rows");

/** @type {Map<string, {node: HTMLElement, update: (item: Item | undefined, isSelected: boolean) => void}>} */
const rows = new Map();

/** @param {Item} item @param {(item: Item) => void} select */
function makeRow(item, select) {
  const { agent, call, askedAt } = item.spec;
  const [badge, age] = [element("span", "badge"), element("span", "age")];
  const asker = [item.namespace, agent.workload].filter(Boolean).join(" · ");
  const button = element(
    "button",
    "row",
    element("strong", "", call.tool),
    badge,
    element("span", "", asker),
    age,
    element("code", "", item.arguments.replace(/\n */g, " ").slice(0, 120) || call.request),
  );
  button.addEventListener("click", () => select(item));
  /** @param {Item | undefined} latest @param {boolean} isSelected */
  const update = (latest, isSelected) => {
    item = latest ?? item;
    if (item.phase === "Pending") write(badge, `Risk ${call.score}`);
    else showPhase(badge, item.phase);
    write(age, relative(askedAt));
    button.ariaCurrent = String(isSelected);
  };
  return { node: element("li", "", button), update };
}

export function clearRows() {
  rows.clear();
  list.replaceChildren();
}

/**
 * While the list is in use, rows change in place and new ones join at the end. It is tidied later.
 * @param {Item[]} wanted @param {Map<string, Item>} known
 * @param {string | undefined} selectedKey @param {(item: Item) => void} select
 */
export function showRows(wanted, known, selectedKey, select) {
  for (const item of wanted.filter((item) => !rows.has(keyOf(item)))) {
    const row = makeRow(item, select);
    rows.set(keyOf(item), row);
    list.append(row.node);
  }
  if (!list.matches(":hover, :focus-within")) tidy(wanted.map(keyOf));
  for (const [key, row] of rows) row.update(known.get(key), key === selectedKey);
  byId("no-rows").hidden = rows.size > 0;
}

/** @param {string[]} keys */
function tidy(keys) {
  for (const key of rows.keys()) if (!keys.includes(key)) rows.delete(key);
  const nodes = keys.flatMap((key) => rows.get(key)?.node ?? []);
  const isInOrder = nodes.length === list.children.length && nodes.every((node, at) => node === list.children[at]);
  if (!isInOrder) list.replaceChildren(...nodes);
}

moveByArrows(list);
