// The page's copy of the daemon's history. Each poll adds the steps since the last one.
// A daemon may forget its history when it restarts, so the page keeps one run for each start.

import {parseTime, sum} from "./format.js";

export const TOTAL = "total";
export const KEPT_SECONDS = 3600;
// A step that has only just begun would give a wild rate.
const YOUNGEST_STEP_SECONDS = 2;

export const keyOf = row => `${row.route} ${row.rule}`;

const byKey = (total, rows) => new Map([[TOTAL, total], ...rows.map(row => [keyOf(row), row])]);

// Of a step, or of the recent figures.
export const callsOf = step => step.requests + step.tunnels;
export const failuresOf = step => step.errors + step["5xx"] + step["429"];
export const failingShare = step => failuresOf(step) / Math.max(callsOf(step), failuresOf(step), 1);

// Of a row of /stats. A connection that was opened ahead of need saves a wait, and no handshake.
export const handshakesSaved = row => Math.max(sum(row.responses) - row.opened, 0);

// `track.columns` has an array for each series, which starts at the step numbered `track.first`.
function extend(track, first, {route, rule, ...columns}, mostSteps) {
  const kept = track ? first - track.first : -1;
  if (kept < 0 || kept > track.columns.requests.length) return {first, columns};
  const dropped = Math.max(kept + columns.requests.length - mostSteps, 0);
  for (const [name, values] of Object.entries(columns))
    columns[name] = track.columns[name].slice(0, kept).concat(values).slice(dropped);
  return {first: track.first + dropped, columns};
}

function stepsOfRun(run, key, from, isOver) {
  const track = run.tracks.get(key);
  const steps = [];
  track?.columns.requests.forEach((_, index) => {
    const at = run.origin + (track.first + index) * run.interval;
    const until = Math.min(at + run.interval, run.end);
    if (until <= from || (index > 0 && until - at < YOUNGEST_STEP_SECONDS)) return;
    const edge = isOver ? until : at + run.interval;
    const step = {at, until, edge, seconds: Math.max(until - at, 1)};
    for (const [name, values] of Object.entries(track.columns)) step[name] = values[index];
    steps.push(step);
  });
  return steps;
}

function parseEvent(event) {
  const times = ["began", "last_seen", "ended"].map(name => [name, parseTime(event[name])]);
  const id = `${event.began} ${event.code} ${event.route}`;
  return {...event, ...Object.fromEntries(times), id};
}

export class History {
  runs = [];
  since = 0; // the step to ask for next

  get run() {
    return this.runs.at(-1);
  }

  // When a daemon was running, oldest first. Each has `started` and `end`.
  get periods() {
    return this.runs.flatMap(run => [...run.earlier, run]);
  }

  // False if the reply left something out, so that it must be asked for again.
  add(reply) {
    const started = parseTime(reply.started);
    if (started !== this.run?.started) {
      if (this.since > 0) return this.askForAll();
      if (reply.earlier_runs.length > 0) this.runs = [];
      this.begin(started);
    }
    const rows = byKey(reply.total, reply.routes);
    // A reload may have moved a route, with its history, to another rule.
    if (this.since > 0 && [...this.run.tracks.keys()].some(key => !rows.has(key)))
      return this.askForAll();
    this.merge(reply, rows);
    this.runs = this.runs.filter(run => run.end > this.run.end - KEPT_SECONDS);
    this.since = reply.first_step + reply.total.requests.length - 1;
    return true;
  }

  askForAll() {
    this.since = 0;
    return false;
  }

  begin(started) {
    for (const event of this.run?.events.values() ?? []) {
      if (event.ended === null) Object.assign(event, {ended: this.run.end, state: "interrupted"});
    }
    this.runs.push({started, tracks: new Map(), events: new Map()});
  }

  merge(reply, rows) {
    const {run} = this;
    const {first_step: first, interval_seconds: interval} = reply;
    const mostSteps = KEPT_SECONDS / interval + 1;
    run.interval = interval;
    run.earlier = reply.earlier_runs.map(each =>
      ({started: parseTime(each.started), end: parseTime(each.ended)}));
    run.origin = parseTime(reply.from) - first * interval;
    run.end = parseTime(reply.to);
    run.tracks = new Map([...rows].map(([key, row]) =>
      [key, extend(run.tracks.get(key), first, row, mostSteps)]));
    // Each reply has all the events that last, and a full reply has all the others too.
    const ended = this.since > 0 ? [...run.events.values()].filter(event => event.ended) : [];
    run.events = new Map([...ended.slice(-1000), ...reply.events.map(parseEvent)]
      .map(event => [event.id, event]));
    this.recent = byKey(reply.recent_total, reply.recent);
  }

  has(key) {
    return this.run.tracks.has(key);
  }

  // Oldest first. Each has a value of each series, and covers the `seconds` from `at` to `until`.
  // It is drawn up to `edge`, so that the open step has its full width from the start.
  steps(key, from) {
    return this.runs.flatMap(run => stepsOfRun(run, key, from, run !== this.run));
  }

  // Newest first.
  events() {
    return this.runs.flatMap(run => [...run.events.values()]).sort((a, b) => b.began - a.began);
  }

  // Calls a second, from a count in the recent figures.
  perSecond(count) {
    return count / Math.min(this.run.interval, Math.max(this.run.end - this.run.started, 1));
  }
}
