// The table of routes. Its figures cover the last step's length, up to now.

import {drawPaths, peakOf, seriesPaths} from "./chart.js";
import {showDetails} from "./details.js";
import {Pager, byId, field, fill, setText, showList} from "./dom.js";
import {shareShown} from "./findings.js";
import {NOTHING, count, duration, percent, rate, wholeSeconds} from "./format.js";
import {callsOf, failingShare, failuresOf, keyOf} from "./history.js";
import {CALLS} from "./lanes.js";
import {DEFAULT_VIEW, routeName} from "./location.js";
import {SLOW_CALL_SECONDS} from "./summary.js";

// Rates change at every poll. Rows that followed them would never stand still.
const REORDER_SECONDS = 10;
const FIRST_ROWS = 15;
const QUIET = {requests: 0, tunnels: 0, errors: 0, "5xx": 0, "429": 0, wait_seconds: null,
               response_seconds: null, findings: []};
const TROUBLE = {critical: 6, slow: 5, failing: 4, warning: 3, unconfirmed: 2};

const toneOf = ({state, severity}) => state === "unconfirmed" ? state : severity;
const isSlow = recent => recent.oldest_unanswered_seconds >= SLOW_CALL_SECONDS;
const troubleOf = recent =>
  Math.max(isSlow(recent) ? TROUBLE.slow : 0, failuresOf(recent) > 0 ? TROUBLE.failing : 0,
           ...recent.findings.map(finding => TROUBLE[toneOf(finding)]));

// What each column sorts by, with the least first. Later values break ties.
const SORT_KEYS = {
  trouble: ({recent, row}) => [-troubleOf(recent), -callsOf(recent), -callsOf(row)],
  name: ({row}) => [row.route.split("://")[1]],
  rate: ({recent, row}) => [-callsOf(recent), -callsOf(row)],
  failing: ({recent}) => [-failingShare(recent), -failuresOf(recent)],
  wait: ({recent}) => [-(recent.wait_seconds ?? -1)],
  response: ({recent}) => [-(recent.response_seconds ?? -1)],
  reuse: ({row}) => [callsOf(row) > 0 ? row.reused / callsOf(row) : Infinity],
  leased: ({row}) => [-row.leased, -row.pending],
  available: ({row}) => [-row.available],
  pending: ({row}) => [-row.pending],
};

const table = {places: new Map(), sortedAt: 0, sortedFor: ""};
let pager, watcher;

function compare(a, b) {
  const index = a.findIndex((value, at) => value !== b[at]);
  return index < 0 ? 0 : a[index] < b[index] ? -1 : 1;
}

// Sorts anew when asked to, when routes or findings have changed, and now and then.
function inOrder(entries, sort, reversed, now) {
  const troubles = entries.map(({recent}) => troubleOf(recent));
  const situation = [sort, reversed, ...troubles].join();
  if (situation !== table.sortedFor || Math.abs(now - table.sortedAt) >= REORDER_SECONDS) {
    const keyed = entries.map(entry => [SORT_KEYS[sort](entry), entry.key]);
    keyed.sort(([a], [b]) => reversed ? compare(b, a) : compare(a, b));
    table.places = new Map(keyed.map(([, key], place) => [key, place]));
    Object.assign(table, {sortedFor: situation, sortedAt: now});
  }
  return entries.sort((a, b) => (table.places.get(a.key) ?? 0) - (table.places.get(b.key) ?? 0));
}

function showChips(node, {row, recent}) {
  const chips = recent.findings.map(finding =>
    [finding.code, finding.state === "unconfirmed" ? `${finding.code}, unconfirmed` : finding.code,
     toneOf(finding)]);
  if (isSlow(recent))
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

function showFigures(node, view, entry) {
  const {key, row, recent} = entry;
  fill(node, {
    rate: rate(view.history.perSecond(callsOf(recent))),
    failing: callsOf(recent) + failuresOf(recent) > 0 ? percent(failingShare(recent), 1) : NOTHING,
    wait: duration(recent.wait_seconds),
    response: duration(recent.response_seconds),
    reuse: percent(row.reused, callsOf(row)),
    leased: count(row.leased),
    max: row.max === null ? "" : `of ${count(row.max)}`,
    available: count(row.available),
    pending: count(row.pending),
  });
  field(node, "failing").classList.toggle("alarm", failuresOf(recent) > 0);
  field(node, "pending").classList.toggle("queued", row.pending > 0);
  showSpark(node.querySelector(".spark"), view, key);
}

// Hundreds of rows would block the page at each poll. A row far from the screen keeps its old
// figures, and gets the new ones as it comes near.
const nearScreen = new WeakSet();
const overdue = new WeakMap();

function noteVisibility(changes) {
  for (const {target, isIntersecting} of changes) {
    if (!target.isConnected) watcher.unobserve(target);
    if (isIntersecting) nearScreen.add(target);
    else nearScreen.delete(target);
    if (isIntersecting) overdue.get(target)?.();
  }
}

function showRoute(node, view, entry, place) {
  const {row} = entry;
  if (!node.dataset.route) {
    const [scheme, host] = row.route.split("://");
    fill(node, {scheme: `${scheme}://`, host});
    node.dataset.route = row.route;
    watcher.observe(node);
  }
  showChips(node, entry);
  const open = view.opened.includes(row.route);
  const opener = node.querySelector(".opener");
  if (opener.ariaExpanded !== String(open)) {
    opener.ariaExpanded = open;
    node.querySelector(".details").hidden = !open;
  }
  if (open) showDetails(node.querySelector(".details > *"), view, row);

  const update = () => {
    overdue.delete(node);
    showFigures(node, view, entry);
  };
  if (place < FIRST_ROWS || nearScreen.has(node)) update();
  else overdue.set(node, update);
}

// A URL finds its route; or else those of its host, as a rule may change the scheme and the port.
function matching(entries, filter) {
  const wanted = routeName(filter.trim()).toLowerCase();
  const wordsOf = ({key, recent}) => [key, ...recent.findings.map(({code}) => code)].join(" ");
  const having = text => entries.filter(entry => wordsOf(entry).toLowerCase().includes(text));
  const found = having(wanted);
  const host = wanted.match(/:\/\/.*:/)?.[0];
  return found.length === 0 && host ? having(host) : found;
}

export function showRoutes(view) {
  const {routes} = view.stats;
  const sort = Object.hasOwn(SORT_KEYS, view.sort) ? view.sort : DEFAULT_VIEW.sort;
  const entries = routes.map(row =>
    ({key: keyOf(row), row, recent: view.history.recent.get(keyOf(row)) ?? QUIET}));
  const found = matching(inOrder(entries, sort, view.reversed, view.axis.now), view.filter);
  // A route that is open stays in sight, wherever it has moved.
  const first = pager.take(found);
  const shown = found.filter(({row}, place) => place < first.length ||
                                               view.opened.includes(row.route));
  showList(byId("routes"), "route", shown, ({key}) => key,
           (node, entry, place) => showRoute(node, view, entry, place));

  for (const heading of byId("table").querySelectorAll("[data-sort]")) {
    const rising = ["name", "reuse"].includes(sort) !== view.reversed;
    const order = rising ? "ascending" : "descending";
    heading.ariaSort = heading.dataset.sort === sort ? order : null;
  }
  if (byId("filter").value !== view.filter) byId("filter").value = view.filter;
  setText(byId("routes-note"), shareShown(shown.length, routes.length));
  byId("filter").hidden = routes.length === 0;
  byId("table").hidden = shown.length === 0;
  byId("no-routes").hidden = shown.length > 0;
  setText(byId("no-routes"), routes.length > 0 ? "No route matches the filter."
    : "No routes yet. Each upstream appears here with its first request.");
}

export function revealOpenRoute() {
  byId("routes").querySelector(".opener[aria-expanded=true]")?.closest(".route").scrollIntoView();
}

// `current` gives the view, and `choose` takes changes to it.
export function enableRoutes(current, choose) {
  pager = new Pager(byId("more-routes"), FIRST_ROWS, () => choose({}));
  watcher = new IntersectionObserver(noteVisibility, {rootMargin: "600px"});
  byId("filter").addEventListener("input", ({target}) => {
    pager.reset();
    choose({filter: target.value});
  });
  byId("table").addEventListener("click", ({target}) => {
    const {opened, sort: before, reversed} = current();
    const sort = target.closest("[data-sort]")?.dataset.sort;
    const selecting = !target.closest("button") && !getSelection().isCollapsed;
    if (sort) {
      choose({sort, reversed: sort === before && !reversed});
    } else if (target.closest(".figures") && !selecting) {
      const {route} = target.closest(".route").dataset;
      const others = opened.filter(name => name !== route);
      choose({opened: others.length < opened.length ? others : [...opened, route]});
    }
  });
}
