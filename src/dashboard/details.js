// An open route: its history, who holds its connections, its backends and its settings.

import {field, fill, fromTemplate, showList} from "./dom.js";
import {count, counted, duration, sum, wholeSeconds} from "./format.js";
import {handshakesSaved, keyOf} from "./history.js";
import {showTimeline} from "./timeline.js";

const MOST_ROWS = 6;
const ALWAYS_SHOWN = ["max_per_route", "lease_timeout", "connect_timeout", "response_timeout",
                      "idle_timeout"];

// Each row has a `name` and a `value`, and may have a `note`, a `share` of the whole and a `tone`.
function showRows(list, rows) {
  showList(list, "row", rows, row => row.name, (node, row) => {
    const {name, value, note = "", share = 0, tone = ""} = row;
    node.className = tone;
    fill(node, {name, value, note});
    node.querySelector("i").style.width = share > 0 ? `${Math.max(1, 100 * share)}%` : "0";
  });
}

// The largest first, with the rest summed.
function ranked(rows) {
  const whole = sum(rows.map(row => row.n));
  const sorted = rows.filter(row => row.n > 0).sort((a, b) => b.n - a.n);
  if (sorted.length > MOST_ROWS)
    sorted.push({name: "others", n: sum(sorted.splice(MOST_ROWS - 1).map(row => row.n))});
  return sorted.map(row => ({...row, value: count(row.n), share: row.n / whole}));
}

const counts = (object, toneOf = () => "") =>
  Object.entries(object).map(([name, n]) => ({name, n, tone: toneOf(name)}));

// A client's port differs for each connection, so only its host tells clients apart.
function holderOf({user, unit, client}) {
  return [user, unit].filter(Boolean).join(" · ") || client.replace(/:\d+$/, "");
}

// `reply` is that of /connections. Whoever waits is the reason for a connection that is opening.
function holders(reply, key) {
  if (!reply) return [{name: "Not known", value: "", tone: "quiet"}];
  const byName = new Map();
  for (const [list, what] of [["connections", ""], ["tunnels", ", tunnels"],
                              ["waiting", ", waiting"]]) {
    for (const each of reply[list].filter(each => each.client !== null && keyOf(each) === key)) {
      const name = holderOf(each) + what;
      const {n, longest} = byName.get(name) ?? {n: 0, longest: 0};
      byName.set(name, {name, n: n + 1, longest: Math.max(longest, each.held_seconds)});
    }
  }
  return ranked([...byName.values()].map(({name, n, longest}) =>
    ({name, n, note: `up to ${longest < 1 ? duration(longest) : wholeSeconds(longest)}`})));
}

function backends(row) {
  return row.backends.map(({address, name, leased, available, ejected, last_failure: cause}) => ({
    name: name && name !== address ? `${name} at ${address}` : address,
    note: ejected ? `ejected: ${cause}` : cause ? `last failure: ${cause}` : "",
    tone: ejected ? "critical" : "",
    value: `${count(leased)} leased · ${count(available)} available`,
  }));
}

function figures(row) {
  const handshake = row.connect.seconds / row.connect.count;
  const learned = row.learned_idle_timeout_seconds;
  return [
    ["requests", count(row.requests)],
    ["did not wait for a handshake", count(row.reused)],
    ["handshakes saved", count(handshakesSaved(row))],
    ["mean handshake", duration(handshake)],
    ["time saved", duration(row.saved_seconds)],
    row.retries > 0 && ["replayed", count(row.retries)],
    row.abandoned > 0 && ["writes dropped", count(row.abandoned)],
    row.rejected_certificates > 0 && ["certificates rejected", count(row.rejected_certificates)],
    row.streams > 0 && ["open streams", count(row.streams)],
    row.tunnels > 0 && ["tunnels", `${count(row.tunnels)}, ${count(row.tunnels_open)} open`],
    learned !== null && ["last hung up after", duration(learned)],
  ].filter(Boolean).map(([name, value]) => ({name, value}));
}

// As [key, text] pairs, with a section's keys in the form tls.verify.
function flatten(settings, prefix = "") {
  return Object.entries(settings).flatMap(([key, value]) =>
    value?.constructor === Object ? flatten(value, `${prefix}${key}.`)
      : [[prefix + key, [value ?? "none"].flat().join(", ") || "none"]]);
}

// The rule's own settings and the main limits, and then all the others.
function settings(config, ruleName) {
  const rule = config?.upstreams.find(each => each.name === ruleName) ?? config?.defaults ?? {};
  const defaults = new Map(flatten(config?.defaults ?? {}));
  const isOwn = (name, value) =>
    defaults.has(name) ? value !== defaults.get(name) : !["none", "off"].includes(value);
  const rows = flatten(rule).filter(([name]) => name !== "name")
    .map(([name, value]) => ({name, value, tone: isOwn(name, value) ? "own" : ""}));
  const isMain = row => row.tone === "own" || ALWAYS_SHOWN.includes(row.name);
  return [rows.filter(isMain), rows.filter(row => !isMain(row))];
}

export function showDetails(parent, view, row) {
  const node = parent.firstElementChild ?? parent.appendChild(fromTemplate("details"));
  const key = keyOf(row);
  const [main, others] = settings(view.config, row.rule);
  const lists = {
    holders: holders(!view.offline && view.holders.get(row.route), key),
    backends: backends(row),
    outcomes: ranked([...counts(row.responses, name => name === "5xx" ? "status5" : ""),
                      ...counts(row.errors, () => "errors")]),
    closes: ranked(counts(row.closed)),
    counts: figures(row),
    settings: main,
    others,
  };
  for (const [name, rows] of Object.entries(lists))
    showRows(node.querySelector(`ul.${name}`), rows);
  fill(node, {others: counted(others.length, "other setting")});

  const known = view.history.has(key);
  field(node, "unlabelled").hidden = known;
  node.querySelector(".history").hidden = !known;
  if (known) showTimeline(node.querySelector(".history"), view, key, row.max);
}
