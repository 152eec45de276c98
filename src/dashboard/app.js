// Polls the daemon, keeps the state of the page, and has each part draw itself from that.

import {timeAxis} from "./chart.js";
import {byId, enableCopying} from "./dom.js";
import {enableFindings, showEvents, showFindings} from "./findings.js";
import {History, TOTAL, keyOf} from "./history.js";
import {enableRoutes, showRoutes} from "./routes.js";
import {showStatus, showSummary} from "./summary.js";
import {enableCursor, showTimeline} from "./timeline.js";

const PATIENCE_MS = 10000;
const CONFIG_LIFETIME_MS = 5000;

const spanButtons = [...document.querySelectorAll("[data-span]")];

const state = {
  stats: null,
  doctor: null,
  history: new History(),
  events: [],
  config: null,    // these two only while a route is open
  connections: [],
  configAt: 0,
  opened: new Set(),
  span: null,      // in seconds, once the reader has chosen
  cursor: null,    // a time, or null for the present
  paused: false,
  offline: false,
};

// Drawing

// Until the reader chooses, the shortest that holds all that is known.
function span() {
  const {runs, run} = state.history;
  const spans = spanButtons.map(button => Number(button.dataset.span));
  return state.span ?? spans.find(each => each > run.end - runs[0].started) ?? spans.at(-1);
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
  const opened = state.stats.routes.filter(row => state.opened.has(keyOf(row)));
  const names = opened.map(row => row.route);
  const replies = await Promise.all([...new Set(names)].map(name =>
    fetchJson(`connections?route=${encodeURIComponent(name)}`)));
  state.connections = replies.flatMap(reply => reply.connections);
  if (names.length > 0 && Date.now() - state.configAt > CONFIG_LIFETIME_MS)
    Object.assign(state, {config: await fetchJson("config"), configAt: Date.now()});
}

async function fetchAll() {
  const [stats, doctor] = await Promise.all([fetchJson("stats"), fetchJson("doctor")]);
  const {history} = state;
  while (!history.add(await fetchJson(`history?since=${history.since}`))) continue;
  Object.assign(state, {stats, doctor, events: history.events()});
  await fetchDetails();
}

async function refresh(fetchSome) {
  change({offline: await fetchSome().then(() => false, () => true)});
}

// Each poll costs the daemon more as routes are added, so polls grow further apart.
async function poll() {
  try {
    if (!state.paused && (!document.hidden || !state.stats)) await refresh(fetchAll);
  } finally {
    setTimeout(poll, 1000 + 4 * (state.stats?.routes.length ?? 0));
  }
}

// What the reader can do

function toggleRoute(key) {
  if (!state.opened.delete(key)) state.opened.add(key);
  draw();
  refresh(fetchDetails);
}

for (const button of spanButtons)
  button.addEventListener("click", () => change({span: Number(button.dataset.span), cursor: null}));
byId("pause").addEventListener("click", () => change({paused: !state.paused}));
byId("now").addEventListener("click", () => change({cursor: null}));
enableCursor(currentView, cursor => change({cursor}));
enableFindings(draw);
enableRoutes(draw, toggleRoute);
enableCopying();
poll();
