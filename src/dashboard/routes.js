// The table of routes. Its figures cover the last step's length, up to now.

import {drawPaths, peakOf, seriesPaths} from "./chart.js";
import {showDetails} from "./details.js";
import {Pager, byId, field, fill, setText, showList} from "./dom.js";
import {shareShown} from "./findings.js";
import {NOTHING, count, duration, percent, rate, wholeSeconds} from "./format.js";
import {callsOf, failuresOf, keyOf} from "./history.js";
import {CALLS} from "./lanes.js";
import {SLOW_CALL_SECONDS} from "./summary.js";

// Rates change at every poll. Rows that followed them would never stand still.
const REORDER_SECONDS = 10;
const QUIET = {requests: 0, tunnels: 0, errors: 0, "5xx": 0, wait_seconds: null,
               response_seconds: null, findings: []};
const TROUBLE = {critical: 4, warning: 3, unconfirmed: 2};

const toneOf = ({state, severity}) => state === "unconfirmed" ? state : severity;
const troubleOf = recent =>
  Math.max(0, ...recent.findings.map(finding => TROUBLE[toneOf(finding)]));
const failingShare = recent =>
  failuresOf(recent) / Math.max(callsOf(recent), failuresOf(recent), 1);

// What each column sorts by, with the least first. Later values break ties.
const SORT_KEYS = {
  trouble: ({recent, row}) => [-troubleOf(recent), -callsOf(recent), -callsOf(row)],
  name: ({row}) => [row.route.split("://")[1]],
  rate: ({recent, row}) => [-callsOf(recent), -callsOf(row)],
  failing: ({recent}) => [-failingShare(recent), -failuresOf(recent)],
  wait: ({recent}) => [-(recent.wait_seconds ?? -1)],
  response: ({recent}) => [-(recent.response_seconds ?? -1)],
  reuse: ({row}) => [row.requests > 0 ? row.reused / row.requests : Infinity],
  leased: ({row}) => [-row.leased, -row.pending],
};

const table = {sort: "trouble", reversed: false, places: new Map(), sortedAt: 0, sortedFor: ""};
let pager;

function compare(a, b) {
  const index = a.findIndex((value, at) => value !== b[at]);
  return index < 0 ? 0 : a[index] < b[index] ? -1 : 1;
}

// Sorts anew when asked to, when routes or findings have changed, and now and then.
function inOrder(entries, now) {
  const troubles = entries.map(({recent}) => troubleOf(recent));
  const situation = [table.sort, table.reversed, ...troubles].join();
  if (situation !== table.sortedFor || Math.abs(now - table.sortedAt) >= REORDER_SECONDS) {
    const keyed = entries.map(entry => [SORT_KEYS[table.sort](entry), entry.key]);
    keyed.sort(([a], [b]) => table.reversed ? compare(b, a) : compare(a, b));
    table.places = new Map(keyed.map(([, key], place) => [key, place]));
    Object.assign(table, {sortedFor: situation, sortedAt: now});
  }
  return entries.sort((a, b) => (table.places.get(a.key) ?? 0) - (table.places.get(b.key) ?? 0));
}

function showChips(node, {row, recent}) {
  const chips = recent.findings.map(finding =>
    [finding.code, finding.state === "unconfirmed" ? `${finding.code}, unconfirmed` : finding.code,
     toneOf(finding)]);
  if (recent.oldest_unanswered_seconds >= SLOW_CALL_SECONDS)
    chips.push(["slow", `${count(recent.unanswered)} unanswered, up to ` +
                        wholeSeconds(recent.oldest_unanswered_seconds), "warning"]);
  showList(node.querySelector(".chips"), "chip", chips, ([key]) => key, (chip, [, text, tone]) => {
    chip.className = `tag ${tone}`;
    fill(chip, {text});
  });
  fill(node, {rule: row.rule});
}

function showSpark(svg, {history, axis}, key) {
  const steps = history.steps(key, axis.from);
  const lane = {bars: CALLS.bars};
  drawPaths(svg, seriesPaths(axis, steps, Math.max(peakOf(steps, lane), CALLS.least), lane));
}

function showRoute(node, view, entry) {
  const {key, row, recent} = entry;
  const [scheme, host] = row.route.split("://");
  fill(node, {
    scheme: `${scheme}://`,
    host,
    rate: rate(view.history.perSecond(callsOf(recent))),
    failing: callsOf(recent) + failuresOf(recent) > 0 ? percent(failingShare(recent), 1) : NOTHING,
    wait: duration(recent.wait_seconds),
    response: duration(recent.response_seconds),
    reuse: percent(row.reused, row.requests),
    leased: count(row.leased),
    max: row.max === null ? "" : `of ${count(row.max)}`,
    pending: row.pending > 0 ? `+${count(row.pending)} pending` : "",
  });
  field(node, "failing").classList.toggle("alarm", failuresOf(recent) > 0);
  showChips(node, entry);
  showSpark(node.querySelector(".spark"), view, key);

  const open = view.opened.has(key);
  node.querySelector(".opener").ariaExpanded = open;
  node.querySelector(".details").hidden = !open;
  if (open) showDetails(node.querySelector(".details > *"), view, row);
}

export function showRoutes(view) {
  const {routes} = view.stats;
  const wanted = byId("filter").value.trim().toLowerCase();
  const entries = routes.map(row =>
    ({key: keyOf(row), row, recent: view.history.recent.get(keyOf(row)) ?? QUIET}));
  const wordsOf = ({key, recent}) => [key, ...recent.findings.map(({code}) => code)].join(" ");
  const matching = inOrder(entries, view.axis.now)
    .filter(entry => wordsOf(entry).toLowerCase().includes(wanted));
  // A route that is open stays in sight, wherever it has moved.
  const first = pager.take(matching);
  const shown = matching.filter(({key}, place) => place < first.length ||
                                                  view.opened.has(key));
  showList(byId("routes"), "route", shown, ({key}) => key,
           (node, entry) => showRoute(node, view, entry));

  for (const heading of byId("table").querySelectorAll("[data-sort]")) {
    const rising = ["name", "reuse"].includes(table.sort) !== table.reversed;
    const order = rising ? "ascending" : "descending";
    heading.ariaSort = heading.dataset.sort === table.sort ? order : null;
  }
  setText(byId("routes-note"), shareShown(shown.length, routes.length));
  byId("filter").hidden = routes.length === 0;
  byId("table").hidden = shown.length === 0;
  byId("no-routes").hidden = shown.length > 0;
  setText(byId("no-routes"), routes.length > 0 ? "No route matches the filter."
    : "No routes yet. Each upstream appears here with its first request.");
}

// `toggle` gets the key of a route to open or close.
export function enableRoutes(redraw, toggle) {
  pager = new Pager(byId("more-routes"), 15, redraw);
  byId("filter").addEventListener("input", () => {
    pager.reset();
    redraw();
  });
  byId("table").addEventListener("click", ({target}) => {
    const sort = target.closest("[data-sort]")?.dataset.sort;
    const selecting = !target.closest("button") && !getSelection().isCollapsed;
    if (sort) {
      Object.assign(table, {sort, reversed: sort === table.sort && !table.reversed});
      redraw();
    } else if (target.closest(".figures") && !selecting) {
      toggle(target.closest(".route").dataset.key);
    }
  });
}
