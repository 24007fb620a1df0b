// Deny and escalate rates over time, above the number of calls that they are shares of.

/** @import {Period} from "./filters.js" */
/** @import {Count, Decision} from "./trail.js" */
import { byId, clock, draw, element, write } from "./dom.js";

/** @typedef {Record<Decision | "all", number>} Tally */
/** @typedef {Tally & {since: number, until: number}} Step */

const RATES = /** @type {const} */ (["escalate", "deny"]);
/** The top of the scale is the first of these that fits every rate. */
const SCALES = [0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 1];
const HINT = "Lines show the rates, and bars the number of calls. Choose a step to list its calls.";
const chart = byId("chart");

/** @type {Step[]} */
let steps = [];
/** @type {number | undefined} */
let pointed;

/** @returns {Tally} */
const nothing = () => ({ all: 0, allow: 0, audit: 0, escalate: 0, deny: 0 });
/** @param {number} share */
const percent = (share) => (share > 0 && share < 0.001 ? "<0.1%" : `${Number((100 * share).toFixed(1))}%`);
/** @param {Tally} tally @param {Decision} decision */
const rate = (tally, decision) => tally[decision] / (tally.all || 1);
/** @param {number} count */
const calls = (count) => `${count.toLocaleString("en")} ${count === 1 ? "call" : "calls"}`;

/** @param {{since: number, until: number}} step */
export const spanOf = ({ since, until }) => `${clock(since, "short")} to ${clock(until, "short")}`;

/** @param {Count[]} counts @param {Period} period */
export function showChart(counts, { start, steps: length, stepMs }) {
  const total = nothing();
  // As time passes the steps move left, and the pointer goes with its own.
  if (pointed !== undefined) pointed = Math.floor((steps[pointed].since - start) / stepMs);
  steps = Array.from({ length }, (_, at) => ({ ...nothing(), since: start + at * stepMs, until: start + (at + 1) * stepMs }));
  for (const { time, decision, count } of counts) {
    // A writer's clock can be ahead of this one.
    const step = steps[Math.min(Math.floor((Date.parse(time) - start) / stepMs), length - 1)];
    for (const tally of [total, step]) {
      tally[decision] += count;
      tally.all += count;
    }
  }
  const highest = Math.max(...steps.flatMap((step) => RATES.map((decision) => rate(step, decision))));
  const top = SCALES.find((scale) => scale >= highest) ?? 1;
  const busiest = Math.max(1, ...steps.map((step) => step.all));
  const marks = [0, length >> 1].map((at) => clock(steps[at].since, "short"));
  draw(byId("totals"), total, totals);
  draw(byId("scale"), top, () => [top, top / 2, 0].map((share) => element("span", "", percent(share))));
  draw(byId("rates"), steps, () => RATES.flatMap((decision) => line(decision, top)));
  draw(byId("steps"), steps, () => steps.map((step) => bar(step.all / busiest)));
  draw(byId("times"), marks, () => [...marks, "now"].map((mark) => element("span", "", mark)));
  chart.ariaValueMax = String(length - 1);
  point(pointed);
}

/** @param {Tally} total */
function totals(total) {
  const names = { deny: "Denied", escalate: "Escalated", audit: "Audited", allow: "Allowed" };
  return /** @type {Decision[]} */ (Object.keys(names)).map((decision) => {
    const share = element("strong", "", total.all ? percent(rate(total, decision)) : "–");
    const figures = element("dd", "", share, " ", element("span", "", calls(total[decision])));
    return element("div", decision, element("dt", "", names[decision]), figures);
  });
}

/** A step without calls has no rate, so the line breaks there. @param {Decision} decision @param {number} top */
function line(decision, top) {
  /** @param {number} at */
  const place = (at) => [(at + 0.5) / steps.length, 1 - rate(steps[at], decision) / top].map((it) => `${100 * it}%`);
  return steps.flatMap((step, at) => {
    if (!step.all) return [];
    const [x, y] = place(at);
    const dot = shape("circle", { class: decision, cx: x, cy: y, r: steps[at - 1]?.all || steps[at + 1]?.all ? "1" : "3" });
    if (!steps[at - 1]?.all) return dot;
    const [x1, y1] = place(at - 1);
    return [shape("line", { class: decision, x1, y1, x2: x, y2: y }), dot];
  });
}

/** @param {string} tag @param {Record<string, string>} attributes */
function shape(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

/** @param {number} share */
function bar(share) {
  const fill = element("span", "");
  fill.style.height = share ? `max(2px, ${share} * var(--volume))` : "0";
  return element("div", "", fill);
}

/** @param {number | undefined} at */
function point(at) {
  pointed = at === undefined ? at : Math.max(0, Math.min(at, steps.length - 1));
  const shown = pointed ?? steps.length - 1;
  const step = steps[shown];
  const shares = step.all ? `, ${percent(rate(step, "deny"))} denied, ${percent(rate(step, "escalate"))} escalated` : "";
  chart.ariaValueNow = String(shown);
  chart.ariaValueText = `${spanOf(step)}: ${calls(step.all)}${shares}`;
  write(byId("readout"), pointed === undefined ? HINT : chart.ariaValueText);
  [...byId("steps").children].forEach((column, index) => column.classList.toggle("pointed", index === pointed));
}

/** @param {MouseEvent} event */
function under({ clientX }) {
  const { left, width } = byId("steps").getBoundingClientRect();
  return Math.floor(((clientX - left) / width) * steps.length);
}

/** @param {(step: Step) => void} choose */
export function onStep(choose) {
  chart.addEventListener("click", (event) => {
    point(under(event));
    choose(steps[pointed ?? 0]);
  });
  chart.addEventListener("keydown", (event) => {
    const at = pointed ?? steps.length - 1;
    const next = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: steps.length, Enter: at }[event.key];
    if (next === undefined) return;
    event.preventDefault();
    point(next);
    if (event.key === "Enter") choose(steps[at]);
  });
}

chart.addEventListener("pointermove", (event) => point(under(event)));
chart.addEventListener("focus", () => point(pointed ?? steps.length));
chart.addEventListener("blur", () => point(undefined));
chart.addEventListener("pointerleave", () => chart === document.activeElement || point(undefined));
