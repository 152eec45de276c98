// Polls the daemon, keeps the state of the page, and has each part draw itself from that.

import {enableApps, showApps} from "./apps.js";
import {timeAxis} from "./chart.js";
import {byId, enableCopying} from "./dom.js";
import {enableFindings, showEvents, showFindings} from "./findings.js";
import {History, TOTAL} from "./history.js";
import {addressOf, readView} from "./location.js";
import {enableRoutes, revealOpenRoute, showRoutes} from "./routes.js";
import {showStatus, showSummary} from "./summary.js";
import {enableCursor, showTimeline} from "./timeline.js";

const PATIENCE_MS = 10000;
const CONFIG_LIFETIME_MS = 5000;

const spanButtons = [...document.querySelectorAll("[data-span]")];

const state = {
  stats: null,
  doctor: null,
  apps: [],
  history: new History(),
  events: [],
  config: null,    // these two only while a route is open
  holders: new Map(), // by route: the reply of /connections
  configAt: 0,
  ...readView(),
  cursor: null,    // a time, or null for the present
  paused: false,
  offline: false,
};

// Drawing

// Until the reader chooses, the shortest that holds all that is known.
function span() {
  const {periods, run} = state.history;
  const spans = spanButtons.map(button => Number(button.dataset.span));
  if (spans.includes(state.span)) return state.span;
  return spans.find(each => each > run.end - periods[0].started) ?? spans.at(-1);
}

const currentView = () => ({...state, axis: timeAxis(state.history.run, span())});

function draw() {
  showStatus(state);
  if (!state.stats) return;
  const view = currentView();
  byId("content").hidden = false;
  showSummary(view);
  showFindings(view);
  showTimeline(byId("history"), view, TOTAL, view.stats.total.max);
  showEvents(view);
  showApps(view);
  showRoutes(view);
  for (const button of spanButtons)
    button.ariaPressed = Number(button.dataset.span) === view.axis.span;
  byId("now").ariaDisabled = state.cursor === null;
}

function change(changes) {
  Object.assign(state, changes);
  draw();
}

// Polling

async function fetchJson(path) {
  const response = await fetch(path, {signal: AbortSignal.timeout(PATIENCE_MS)});
  if (!response.ok) throw new Error(`${path} answered ${response.status}`);
  return response.json();
}

async function fetchDetails() {
  const names = state.opened.filter(name => state.stats.routes.some(row => row.route === name));
  state.holders = new Map(await Promise.all(names.map(async name =>
    [name, await fetchJson(`connections?route=${encodeURIComponent(name)}`)])));
  if (names.length > 0 && Date.now() - state.configAt > CONFIG_LIFETIME_MS)
    Object.assign(state, {config: await fetchJson("config"), configAt: Date.now()});
}

async function fetchAll() {
  const [stats, doctor, {apps}] = await Promise.all(["stats", "doctor", "apps"].map(fetchJson));
  const {history} = state;
  while (!history.add(await fetchJson(`history?since=${history.since}`))) continue;
  Object.assign(state, {stats, doctor, apps, events: history.events()});
  await fetchDetails();
}

async function refresh() {
  const first = !state.stats;
  change({offline: await fetchAll().then(() => false, () => true)});
  if (first) revealOpenRoute();
}

// Each poll costs the daemon more as routes are added, so polls grow further apart.
async function poll() {
  try {
    if (!state.paused && (!document.hidden || !state.stats)) await refresh();
  } finally {
    setTimeout(poll, 1000 + 4 * (state.stats?.routes.length ?? 0));
  }
}

// What the reader can do

// Only a whole poll says whether the daemon is there. Until then, holders are not known.
function showView(view) {
  change(view);
  if (state.stats) fetchDetails().then(draw, () => {});
}

// Back undoes the opening or closing of a route, and not each key that was typed.
function choose(changes) {
  const address = addressOf({...state, ...changes});
  if (changes.opened) {
    window.history.pushState(null, "", address);
    showView(changes);
  } else {
    window.history.replaceState(null, "", address);
    change(changes);
  }
}

window.addEventListener("popstate", () => {
  showView(readView());
  revealOpenRoute();
});
for (const button of spanButtons)
  button.addEventListener("click", () => choose({span: Number(button.dataset.span), cursor: null}));
byId("pause").addEventListener("click", () => change({paused: !state.paused}));
byId("now").addEventListener("click", () => change({cursor: null}));
enableCursor(currentView, cursor => change({cursor}));
enableFindings(draw);
enableApps(draw);
enableRoutes(() => state, choose);
enableCopying();
poll();
