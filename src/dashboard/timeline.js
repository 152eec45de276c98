// Events and charts on one time axis. A cursor, which all timelines share, picks the step to read.

import {column, drawPaths, peakOf, roundUp, seriesPaths} from "./chart.js";
import {field, fill, fromTemplate, showList} from "./dom.js";
import {NOTHING, clock, clockMinute, count, counted} from "./format.js";
import {TOTAL} from "./history.js";
import {LANES} from "./lanes.js";

const TICKS = 5;
const START_LABEL_WIDTH = 16; // in percent of the axis
const EVENT_ROWS = 3;
const MOST_EVENTS_DRAWN = 60;
const KEY_STEPS = {ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, PageDown: -6, PageUp: 6,
                   Home: -Infinity};

function place(node, axis, from, to = from) {
  node.style.left = `${axis.x(from)}%`;
  if (to > from) node.style.width = `${axis.x(to) - axis.x(from)}%`;
}

// What lies behind every lane: where the page knows of no daemon, each start, and the cursor.
function backdrop({axis, history: {periods: runs}, cursor}) {
  const gaps = runs.map((run, at) => column(axis, runs[at - 1]?.end ?? axis.from, run.started));
  const starts = runs.filter(run => run.started > axis.from);
  const step = cursor === null ? null : axis.stepStart(cursor);
  return [
    ["gap", gaps.join("")],
    ["start", starts.map(run => `M${axis.x(run.started)},0V100`).join("")],
    ["cursor", step === null ? "" : column(axis, step, step + axis.interval)],
  ];
}

function showKeys(list, lane, marked, max) {
  const key = shape => ({label, tone, value}) =>
    ({label, shape: `${shape} ${tone}`, value: marked ? lane.format(value(marked)) : NOTHING});
  const {lines = [], bars = []} = lane;
  const keys = [...lines.map(key("line")), ...bars.map(key("bar")).reverse()];
  if (lane.limited && max !== null)
    keys.push({label: "max", shape: "line limit", value: count(max)});
  showList(list, "key", keys, ({label}) => label, (item, {shape, ...text}) => {
    item.className = `key ${shape}`;
    fill(item, text);
  });
}

function showLane(node, lane, view, {steps, marked, max}) {
  const peak = Math.max(peakOf(steps, lane), lane.least);
  // A limit far above the data would flatten it.
  const showsLimit = lane.limited && max !== null && max <= 4 * peak;
  const top = showsLimit && max >= peak ? max : roundUp(peak);
  drawPaths(node.querySelector("svg"), [
    ...backdrop(view),
    ...seriesPaths(view.axis, steps, top, lane),
    ["line limit", showsLimit ? `M0,${100 - 100 * max / top}H100` : ""],
  ]);
  fill(node, {title: lane.title, top: lane.format(top)});
  showKeys(node.querySelector(".keys"), lane, marked, max);
}

// Each event takes the first row that is free. The critical ones choose first.
function inRows(events, now) {
  const rows = Array.from({length: EVENT_ROWS}, () => []);
  const overlap = (a, b) => a.began <= (b.ended ?? now) && b.began <= (a.ended ?? now);
  const ranked = [...events].sort((a, b) => a.severity.localeCompare(b.severity));
  return ranked.slice(0, MOST_EVENTS_DRAWN).map(event => {
    const free = rows.findIndex(row => !row.some(other => overlap(event, other)));
    const row = free < 0 ? EVENT_ROWS - 1 : free;
    rows[row].push(event);
    return {event, row};
  }).reverse();
}

function showEvents(node, view, events, marked) {
  const {axis} = view;
  drawPaths(node.querySelector("svg"), backdrop(view));
  showList(node.querySelector(".spans"), "span", inRows(events, axis.now), ({event}) => event.id,
           (span, {event, row}) => {
    span.className = `span ${event.severity} ${event.state}`;
    span.style.setProperty("--row", row);
    place(span, axis, event.began, event.ended ?? axis.now);
    // While it lasts, only the part up to its latest sign is solid.
    const from = Math.max(event.began, axis.from);
    const seen = Math.max(event.last_seen - from, 0) / ((event.ended ?? axis.now) - from) || 0;
    span.style.setProperty("--seen", `${event.ended ? 100 : 100 * seen}%`);
    fill(span, {code: event.code});
  });
  const then = events.filter(event =>
    marked && event.began < marked.at + axis.interval && (event.ended ?? Infinity) >= marked.at);
  const codes = [...new Set(then.map(event => event.code))];
  const text = codes.length > 2 ? counted(then.length, "event") : codes.join(", ");
  fill(node, {events: text || "none"});
}

function showAxis(node, {axis, history}) {
  const every = axis.span / (axis.span > 900 ? TICKS + 1 : TICKS);
  const first = Math.ceil(axis.from / every) * every;
  const ticks = Array.from({length: TICKS + 1}, (_, index) => first + index * every)
    .filter(time => axis.x(time) > 3 && axis.x(time) < 97);
  showList(node.querySelector(".ticks"), "mark", ticks, time => time, (tick, time) => {
    place(tick, axis, time);
    fill(tick, {text: clockMinute(time)});
  });
  // Of starts that are close together, only the last has a label.
  const hasRoom = (run, next) => !next || axis.x(next.started) - axis.x(run.started) >= START_LABEL_WIDTH;
  const starts = history.periods.filter((run, at, runs) => run.started > axis.from && hasRoom(run, runs[at + 1]));
  showList(node.querySelector(".starts"), "mark", starts, run => starts.indexOf(run), (mark, run) => {
    place(mark, axis, run.started);
    mark.classList.toggle("early", axis.x(run.started) < 15);
    fill(mark, {text: run === history.periods[0] ? "started" : "restarted"});
  });
}

function showReading(node, {axis, cursor}, marked) {
  const at = marked?.at ?? axis.stepStart(cursor ?? axis.now);
  const when = marked ? `${clock(at)} to ${clock(marked.until)}` : `${clock(at)}, no data`;
  fill(node, {when});
  const readings = [...node.querySelectorAll(".key")].map(key =>
    `${field(key, "label").textContent} ${field(key, "value").textContent}`);
  node.ariaValueNow = Math.round(axis.x(at));
  const events = `events ${field(node, "events").textContent}`;
  node.ariaValueText = [when, events, ...readings].join(", ");
}

// Draws the timeline of a route's key, or of TOTAL, inside `parent`. `max` may be null.
export function showTimeline(parent, view, key, max) {
  const node = parent.firstElementChild ?? parent.appendChild(fromTemplate("timeline"));
  const {axis, cursor} = view;
  const steps = view.history.steps(key, axis.from);
  const marked = cursor === null ? steps.at(-1)
    : steps.findLast(step => step.at <= cursor && cursor < step.at + axis.interval);
  // Whatever its rule was at the time.
  const events = view.events.filter(event =>
    (key === TOTAL || key.startsWith(`${event.route} `)) &&
    (event.ended ?? Infinity) > axis.from);
  showEvents(node, view, events, marked);
  showList(node.querySelector(".lanes"), "lane", LANES, lane => lane.title,
           (item, lane) => showLane(item, lane, view, {steps, marked, max}));
  showAxis(node, view);
  showReading(node, view, marked);
}

// Calls `move` with a time, or with null for the present. `current` gives the view.
export function enableCursor(current, move) {
  const moveTo = time => {
    const {axis, cursor} = current();
    const start = axis.stepStart(Math.min(Math.max(time, axis.from + 1), axis.now));
    const middle = start + axis.interval / 2;
    if (cursor === null || Math.abs(middle - cursor) > 1) move(middle);
  };
  const follow = event => {
    const plot = event.target.closest(".timeline")?.querySelector(".plot").getBoundingClientRect();
    if (!plot || event.clientX < plot.left) return;
    const {axis} = current();
    moveTo(axis.from + axis.span * (event.clientX - plot.left) / plot.width);
  };
  document.addEventListener("pointerdown", follow);
  document.addEventListener("pointermove", follow);
  // A finger leaves when it lifts, and would take the reading with it.
  document.addEventListener("pointerleave", ({target, pointerType}) => {
    if (pointerType === "mouse" && target.matches?.(".timeline")) move(null);
  }, {capture: true});
  document.addEventListener("keydown", event => {
    if (!event.target.matches(".timeline")) return;
    const {axis, cursor} = current();
    const steps = KEY_STEPS[event.key];
    if (steps) moveTo((cursor ?? axis.now) + steps * axis.interval);
    else if (event.key === "End" || event.key === "Escape") move(null);
    else return;
    event.preventDefault();
  });
}
