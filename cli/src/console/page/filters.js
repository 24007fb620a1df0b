// What the person has asked to see.

import { byId } from "./dom.js";

const MINUTE_MS = 60_000;
/** Each period's number of steps, and the minutes in one. @type {Record<string, [number, number]>} */
const PERIODS = { hour: [60, 1], day: [48, 30], week: [56, 180], month: [60, 720], year: [53, 10_080] };

const fields = /** @type {(HTMLInputElement | HTMLSelectElement)[]} */ ([...byId("filters").querySelectorAll("[name]")]);
const defaults = fields.map((field) => field.value);

/** @typedef {{start: number, steps: number, stepMs: number}} Period */

/** The filter leaves out the decision, since a rate is a share of all calls. */
export function wanted() {
  const given = fields.map(({ name, value }) => [name, value.trim()]).filter(([, value]) => value);
  const { period: name, decision, ...exact } = Object.fromEntries(given);
  const [steps, stepMinutes] = PERIODS[name];
  const stepMs = stepMinutes * MINUTE_MS;
  const start = (Math.floor(Date.now() / stepMs) + 1 - steps) * stepMs;
  const filter = { ...exact, since: new Date(start).toISOString() };
  return { filter, decisions: decision?.split(",") ?? [], stepMinutes, period: { start, steps, stepMs } };
}

/** @param {() => void} changed */
export function onFilter(changed) {
  const notice = () => {
    byId("clear-filters").hidden = fields.every((field, at) => field.value === defaults[at]);
    changed();
  };
  for (const field of fields) field.addEventListener("change", notice);
  byId("clear-filters").addEventListener("click", () => {
    fields.forEach((field, at) => (field.value = defaults[at]));
    fields[0].focus();
    notice();
  });
}

/** @param {boolean} isOffered */
export function offerNamespaces(isOffered) {
  fields.find(({ name }) => name === "namespace")?.parentElement?.toggleAttribute("hidden", !isOffered);
}

byId("more-filters").addEventListener("click", () => {
  const isOpen = !byId("more-fields").toggleAttribute("hidden");
  byId("more-filters").ariaExpanded = String(isOpen);
  byId("more-filters").textContent = isOpen ? "Fewer filters" : "More filters";
});
