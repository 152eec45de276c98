// Polls /stats and /doctor, and fills in the page. Text from the daemon goes only to textContent.

import {drawPool, drawRate, sampleAt, timeAxis} from "./chart.js";
import {count, counted, duration, limit, percent, rate, sum} from "./format.js";

const HISTORY_SECONDS = 300;
const RECENT_SECONDS = 10; // what rates and mean times cover
const PATIENCE_MS = 5000;
const PAGE_SIZE = 12;
const FIRST_FINDINGS = 3;
const MAX_BARS = 4;

const TITLES = {
  upstream_failing: "The upstream is failing",
  total_saturated: "Waiting at max_total",
  route_saturated: "Waiting at max_per_route",
  long_leases: "Connections are held for long",
  stale_connections: "Reused connections turn out dead",
  no_reuse: "Connections are not reused",
  handshake_churn: "Connections keep being reopened",
  unpooled_tunnels: "Traffic tunnels past the pool",
  no_traffic: "No traffic yet",
};
const URGENT = ["upstream_failing", "total_saturated", "route_saturated"];

const state = {
  stats: null,
  doctor: null,
  total: [],         // samples, oldest first
  routes: new Map(), // the same for each route
  shown: PAGE_SIZE,
  allFindings: false,
  paused: false,
  offline: false,
  pointer: null,     // the chart under it, and how far across
};

const byId = id => document.getElementById(id);
const keyOf = row => `${row.route} ${row.rule}`;

// Samples

function withSample(samples, row, at) {
  const {leased, available, pending, max, requests, lease_wait, connect, response} = row;
  // A counter that went down belongs to a new daemon, or to a route that was forgotten.
  const kept = samples.at(-1)?.requests > requests ? [] : samples;
  return [...kept.filter(sample => sample.at > at - HISTORY_SECONDS),
          {at, leased, available, pending, max, requests, lease_wait, connect, response}];
}

function record(stats, doctor) {
  const at = performance.now() / 1000;
  state.total = withSample(state.total, stats.total, at);
  state.routes = new Map(stats.routes.map(row =>
    [keyOf(row), withSample(state.routes.get(keyOf(row)) ?? [], row, at)]));
  Object.assign(state, {stats, doctor});
}

function recentEnds(samples) {
  const last = samples.at(-1);
  return [samples.findLast(sample => sample.at <= last.at - RECENT_SECONDS) ?? samples[0], last];
}

function requestRate(samples) {
  const [first, last] = recentEnds(samples);
  return (last.requests - first.requests) / (last.at - first.at);
}

// Of recent events if there were any, or else of all.
function meanTime(samples, timing) {
  const [first, last] = recentEnds(samples).map(sample => sample[timing]);
  const since = last.count > first.count ? first : {count: 0, seconds: 0};
  return (last.seconds - since.seconds) / (last.count - since.count);
}

// The page. Nodes are changed in place, so that a selection survives the next poll.

function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

function fill(root, fields) {
  for (const [name, text] of Object.entries(fields)) {
    const selector = `[data-field=${name}]`;
    setText(root.matches(selector) ? root : root.querySelector(selector), text);
  }
}

function showList(parent, template, items, key, show) {
  const old = new Map([...parent.children].map(node => [node.dataset.key, node]));
  items.forEach((item, index) => {
    const node = old.get(key(item)) ?? byId(template).content.firstElementChild.cloneNode(true);
    node.dataset.key = key(item);
    if (parent.children[index] !== node) parent.insertBefore(node, parent.children[index] ?? null);
    show(node, item);
  });
  while (parent.children.length > items.length) parent.lastElementChild.remove();
}

function showShare(node, shown, all) {
  setText(node, shown < all ? `${count(shown)} of ${count(all)}` : "");
}

function showStatus() {
  const [text, tone] = state.offline ? ["Unreachable", "bad"]
    : state.paused ? ["Paused", ""]
    : state.stats?.draining ? ["Draining", "warn"]
    : ["Live", "good"];
  setText(byId("status"), text);
  byId("status").className = `pill ${tone}`;
  setText(byId("pause"), state.paused ? "Resume" : "Pause");
  document.body.classList.toggle("offline", state.offline);
}

function showNotices() {
  const dropped = sum(state.stats?.log_lines_dropped ?? {});
  const notices = [
    state.offline && "The daemon does not answer. These are the last figures that it gave.",
    state.stats?.last_reload_refused &&
      "The last reload was refused, so the earlier settings are in force. The log has the error.",
    dropped > 0 && `${counted(dropped, "log line")} lost to a full disk or a stalled reader.`,
  ].filter(Boolean);
  showList(byId("notices"), "notice", notices, text => text, (node, text) => fill(node, {text}));
}

function showTotals({total, routes, version, uptime_seconds, clients, refused}) {
  const secondsSaved = sum(routes.map(({reused, connect}) =>
    reused * connect.seconds / Math.max(connect.count, 1)));
  const uptime = uptime_seconds < 2 ? `${uptime_seconds} s` : duration(uptime_seconds);
  setText(byId("about"), `${version} · up ${uptime} · ${counted(clients, "client")}`);
  fill(byId("totals"), {
    rate: rate(requestRate(state.total)),
    requests: `${count(total.requests)} since the start`,
    reuse: percent(total.reused, total.requests),
    opened: `${counted(total.opened, "connection")} opened`,
    saved: count(total.reused),
    timeSaved: secondsSaved > 0 ? `about ${duration(secondsSaved)} of connecting` : "none yet",
    size: count(total.leased + total.available),
    max: total.max === null ? "" : `of ${count(total.max)}`,
    gauges: `${count(total.leased)} leased · ${count(total.pending)} pending`,
    errors: count(sum(total.errors)),
    retries: `${count(total.retries)} replayed · ${count(sum(refused))} refused`,
  });
  drawRate(document.querySelector(".spark"), state.total);
}

// What stands between backticks is something to type.
function showAdvice(node, advice) {
  showList(node, "phrase", [...advice.split("`").entries()], ([i]) => `${i}`, (span, [i, text]) => {
    span.classList.toggle("command", i % 2 === 1);
    fill(span, {text});
  });
}

function showFinding(node, finding) {
  const [advice, yaml = ""] = finding.advice.split("\n\n");
  node.classList.toggle("urgent", URGENT.includes(finding.code));
  fill(node, {
    title: TITLES[finding.code],
    code: finding.code,
    route: finding.route ?? "",
    evidence: finding.evidence,
    yaml,
  });
  showAdvice(node.querySelector(".advice"), advice);
}

function showFindings({findings, omitted}) {
  byId("healthy").hidden = findings.length > 0;
  const shown = state.allFindings ? findings : findings.slice(0, FIRST_FINDINGS);
  const all = findings.length + omitted;
  showList(byId("findings"), "finding", shown, finding => `${finding.code} ${keyOf(finding)}`,
           showFinding);
  showShare(byId("findings-note"), shown.length, all);
  byId("all-findings").hidden = findings.length <= FIRST_FINDINGS;
  setText(byId("all-findings"), state.allFindings ? "Show fewer" : "Show more");
  document.title = all > 0 ? `(${all}) keepwarm` : "keepwarm";
}

function showBars(list, counts) {
  const bars = Object.entries(counts).filter(([, n]) => n > 0).sort((a, b) => b[1] - a[1]);
  if (bars.length > MAX_BARS)
    bars.push(["others", sum(bars.splice(MAX_BARS - 1).map(([, n]) => n))]);
  showList(list, "bar", bars, ([name]) => name, (node, [name, n]) => {
    fill(node, {name, count: count(n)});
    node.querySelector("i").style.width = `${Math.max(1, 100 * n / sum(counts))}%`;
  });
}

function showChart(node, samples) {
  const svg = node.querySelector("svg");
  const marked = state.pointer?.svg === svg ? sampleAt(samples, state.pointer.fraction) : null;
  const sample = marked ?? samples.at(-1);
  const {span, end} = timeAxis(samples);
  fill(node, {
    leased: count(sample.leased),
    available: count(sample.available),
    pending: count(sample.pending),
    max: limit(sample.max),
    top: count(drawPool(svg, samples, marked)),
    from: `${duration(span)} ago`,
    to: sample.at < end ? `showing ${duration(end - sample.at)} ago` : "now",
  });
}

function showRoute(node, row) {
  const samples = state.routes.get(keyOf(row));
  const [scheme, host] = row.route.split("://");
  const learned = row.learned_idle_timeout_seconds;
  const findings = state.doctor.findings.filter(finding => keyOf(finding) === keyOf(row));
  fill(node, {
    scheme: `${scheme}://`,
    host,
    rule: row.rule,
    streams: row.streams > 0 ? counted(row.streams, "stream") : "",
    tunnels: row.tunnels > 0 ? `${counted(row.tunnels, "tunnel")}, ${row.tunnels_open} open` : "",
    learned: learned === null ? "" : `hangs up after ${duration(learned)}`,
    findings: findings.map(finding => finding.code).join(", "),
    rate: rate(requestRate(samples)),
    reuse: percent(row.reused, row.requests),
    saved: count(row.reused),
    wait: duration(meanTime(samples, "lease_wait")),
    connect: duration(meanTime(samples, "connect")),
    response: duration(meanTime(samples, "response")),
  });
  showChart(node, samples);
  showBars(node.querySelector(".closes"), row.closed);
  showBars(node.querySelector(".errors"), row.errors);
  node.querySelector(".errors-title").hidden = sum(row.errors) === 0;
}

// Routes with findings come first, then the busiest.
function sortedRoutes(routes) {
  const troubled = new Set(state.doctor.findings.map(keyOf));
  return [...routes].sort((a, b) => troubled.has(keyOf(b)) - troubled.has(keyOf(a)) ||
                                    (b.requests + b.tunnels) - (a.requests + a.tunnels));
}

function showRoutes({routes}) {
  const wanted = byId("filter").value.trim().toLowerCase();
  const matching = sortedRoutes(routes.filter(row => keyOf(row).toLowerCase().includes(wanted)));
  const shown = matching.slice(0, state.shown);
  showList(byId("routes"), "route", shown, keyOf, showRoute);
  showShare(byId("routes-note"), shown.length, routes.length);
  byId("filter").hidden = routes.length === 0;
  byId("more").hidden = shown.length === matching.length;
  byId("no-routes").hidden = shown.length > 0;
  setText(byId("no-routes"), routes.length > 0 ? "No route matches the filter."
    : "No routes yet. Each upstream appears here with its first request.");
}

function show() {
  showStatus();
  showNotices();
  if (!state.stats) return;
  showTotals(state.stats);
  showFindings(state.doctor);
  showRoutes(state.stats);
}

// Polling

async function fetchJson(path) {
  const response = await fetch(path, {signal: AbortSignal.timeout(PATIENCE_MS)});
  if (!response.ok) throw new Error(`${path} answered ${response.status}`);
  return response.json();
}

async function refresh() {
  try {
    record(await fetchJson("stats"), await fetchJson("doctor"));
    state.offline = false;
  } catch {
    state.offline = true;
  }
  show();
}

// Each poll costs the daemon more as routes are added, so polls grow further apart.
async function poll() {
  if (!state.paused && (!document.hidden || !state.stats)) await refresh();
  setTimeout(poll, 1000 + 4 * state.routes.size);
}

function point(event) {
  const svg = event.type === "pointermove" ? event.target.closest("svg") : null;
  if (!svg && !state.pointer) return;
  const box = svg?.getBoundingClientRect();
  state.pointer = svg && {svg, fraction: (event.clientX - box.left) / box.width};
  show();
}

function onAction(id, type, change) {
  byId(id).addEventListener(type, () => {
    change();
    show();
  });
}

onAction("pause", "click", () => { state.paused = !state.paused; });
onAction("all-findings", "click", () => { state.allFindings = !state.allFindings; });
onAction("more", "click", () => { state.shown += 2 * PAGE_SIZE; });
onAction("filter", "input", () => { state.shown = PAGE_SIZE; });
byId("routes").addEventListener("pointermove", point);
byId("routes").addEventListener("pointerleave", point);
poll();
