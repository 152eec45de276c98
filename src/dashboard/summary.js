// The top of the page: the state of the daemon, in a sentence and in a few figures.

import {byId, field, fill, setText, showList} from "./dom.js";
import {count, counted, duration, moment, percent, rate, sum, wholeSeconds} from "./format.js";
import {KEPT_SECONDS, TOTAL, callsOf, failingShare, failuresOf, handshakesSaved} from "./history.js";

// A call that has taken this long is worth a mention.
export const SLOW_CALL_SECONDS = 2;

// A busy host always has a few failures. Up to this share, they hide nothing else.
const USUAL_FAILURES = 0.01;

export function showStatus({offline, paused, stats}) {
  const [text, tone] = offline ? ["Unreachable", "critical"]
    : paused ? ["Paused", ""]
    : stats?.draining ? ["Draining", "warning"]
    : ["Live", "good"];
  setText(byId("status"), text);
  byId("status").className = `pill ${tone}`;
  setText(byId("pause"), paused ? "Resume" : "Pause");
  document.body.classList.toggle("offline", offline);

  const dropped = sum(stats?.log_lines_dropped ?? {});
  const notices = [
    offline && "The daemon does not answer. These are the last figures that it gave.",
    stats?.last_reload_refused &&
      "The last reload was refused, so the earlier settings are in force. The log has the error.",
    dropped > 0 && `${counted(dropped, "log line")} lost to a full disk or a stalled reader.`,
  ].filter(Boolean);
  showList(byId("notices"), "notice", notices, text => text, (node, text) => fill(node, {text}));
}

const headlineOf = ({title, route}) => route ? `${title}: ${route}` : title;

const isCritical = ({severity}) => severity === "critical";
const andOthers = (all, what) => all > 1 ? `; ${counted(all - 1, `other ${what}`)}.` : ".";

// Each of these gives a tone, a headline and a detail, or nothing if it has nothing to tell.

function activeFindings({doctor}, counts) {
  const active = doctor.findings.filter(finding => finding.state === "active");
  const worst = active.find(counts);
  const all = active.length + doctor.omitted;
  if (worst?.code === "no_traffic") return ["", "Waiting for the first request", ""];
  return worst && [worst.severity, `${counted(all, "finding")} now`,
                   headlineOf(worst) + andOthers(all, "finding")];
}

// The route of which `measure` is the highest.
function worstRoute({recent}, measure) {
  const routes = [...recent.values()].filter(each => each.route);
  return routes.sort((a, b) => measure(b) - measure(a))[0]?.route ?? "a route that is gone";
}

function failures({history}, least) {
  const share = failingShare(history.recent.get(TOTAL));
  return share > least &&
    [share > USUAL_FAILURES ? "warning" : "", `${percent(share, 1)} of calls are failing`,
     `The most are to ${worstRoute(history, failuresOf)}.`];
}

function slowCalls({history}) {
  const {unanswered, oldest_unanswered_seconds: oldest} = history.recent.get(TOTAL);
  const route = () => worstRoute(history, each => each.oldest_unanswered_seconds);
  return oldest >= SLOW_CALL_SECONDS &&
    ["", `${counted(unanswered, "call")} unanswered`,
     `The oldest is to ${route()}, and has waited for ${wholeSeconds(oldest)}.`];
}

function unconfirmedFindings({doctor}, counts) {
  const listed = doctor.findings.filter(finding => finding.state === "unconfirmed");
  const worst = listed.find(counts);
  return worst &&
    ["unconfirmed", `${counted(listed.length + doctor.omitted_unconfirmed, "finding")} unconfirmed`,
     `${headlineOf(worst)}. No call has shown whether the fault is still there.`];
}

function pastEvents({events, axis: {now}}, counts) {
  const lately = events.filter(event => event.ended > now - KEPT_SECONDS);
  const last = lately.filter(counts).sort((a, b) => b.ended - a.ended)[0];
  if (!last) return null;
  const period = `from ${moment(last.began, now)} to ${moment(last.ended, now)}`;
  const detail = `${headlineOf(last)}, ${period}${andOthers(lately.length, "event")}`;
  return last.state === "ended"
    ? ["recovered", `Recovered ${wholeSeconds(now - last.ended)} ago`, detail]
    : ["", `Last seen ${wholeSeconds(now - last.ended)} ago`, detail];
}

function allWell({history, axis: {now}}) {
  const known = Math.min(now - history.run.started, KEPT_SECONDS);
  return ["good", "Nothing is wrong", `No findings in the last ${wholeSeconds(known)}.`];
}

// The worst comes first. Green is only for an hour with no finding, and figures that agree.
function verdict(view) {
  const any = () => true;
  const now = activeFindings(view, isCritical) || failures(view, USUAL_FAILURES);
  const earlier = unconfirmedFindings(view, isCritical) || pastEvents(view, isCritical);
  const warnings = activeFindings(view, any);
  if (!now && earlier && warnings?.[0])
    return [earlier[0], earlier[1], `${earlier[2]} ${warnings[1]}.`];
  return now || earlier || warnings || slowCalls(view) || failures(view, 0) ||
    unconfirmedFindings(view, any) || pastEvents(view, any) || allWell(view);
}

function waitNote({unanswered, oldest_unanswered_seconds: oldest, wait_seconds: wait}) {
  if (oldest >= SLOW_CALL_SECONDS)
    return `${count(unanswered)} unanswered, up to ${wholeSeconds(oldest)}`;
  return wait === null ? "no recent calls" : `after a wait of ${duration(wait)}`;
}

function showVerdict(view) {
  const [tone, headline, detail] = verdict(view);
  const {periods, run} = view.history;
  const restart = ` The daemon restarted at ${moment(run.started, run.end)}.`;
  byId("verdict").className = `card ${tone}`;
  fill(byId("verdict"), {headline, detail: periods.length > 1 ? detail + restart : detail});
  document.title = ["critical", "warning"].includes(tone) ? `${headline} · keepwarm` : "keepwarm";
}

function showTotals({stats, history, axis}) {
  const {total} = stats;
  const recent = history.recent.get(TOTAL);
  const steps = history.steps(TOTAL, axis.from);
  const inSpan = name => sum(steps.map(step => step[name]));
  const slow = recent.oldest_unanswered_seconds >= SLOW_CALL_SECONDS;
  fill(byId("totals"), {
    rate: rate(history.perSecond(callsOf(recent))),
    requests: `${count(callsOf(total))} since the start`,
    failing: percent(failuresOf(recent), Math.max(callsOf(recent), failuresOf(recent))),
    failures: `${duration(axis.span)}: ${counted(inSpan("errors"), "error")}, ` +
              `${count(inSpan("5xx"))} with 5xx` +
              (inSpan("429") > 0 ? `, ${count(inSpan("429"))} with 429` : ""),
    response: duration(recent.response_seconds),
    wait: waitNote(recent),
    reuse: percent(total.reused, callsOf(total)),
    unpooled: `of all calls · ${counted(total.tunnels, "tunnel")}`,
    saved: duration(total.saved_seconds),
    handshakes: `${counted(total.reused, "wait")}, ${counted(handshakesSaved(total), "handshake")}`,
    size: count(total.leased + total.available),
    max: total.max === null ? "" : `of ${count(total.max)}`,
    gauges: `${count(total.leased)} leased · ${count(total.pending)} pending`,
  });
  field(byId("totals"), "failing").classList.toggle("alarm", failuresOf(recent) > 0);
  field(byId("totals"), "wait").classList.toggle("caution", slow);
}

export function showSummary(view) {
  const {version, uptime_seconds, clients, refused} = view.stats;
  const parts = [version, `up ${wholeSeconds(uptime_seconds)}`, counted(clients, "client")];
  if (sum(refused) > 0) parts.push(`${counted(sum(refused), "request")} refused`);
  setText(byId("about"), parts.join(" · "));
  showVerdict(view);
  showTotals(view);
}
