// The top of the page: the state of the daemon, in a sentence and in five figures.

import {byId, field, fill, setText, showList} from "./dom.js";
import {count, counted, duration, moment, percent, rate, sum, wholeSeconds} from "./format.js";
import {KEPT_SECONDS, TOTAL, callsOf, failuresOf} from "./history.js";

// A call that has taken this long is worth a mention.
export const SLOW_CALL_SECONDS = 2;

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

// Its tone, its headline and its detail. Green is only for an hour with nothing to tell.
function verdict({doctor, events, history, axis}) {
  const active = doctor.findings.filter(finding => finding.state === "active");
  const unconfirmed = doctor.findings.length - active.length + doctor.omitted_unconfirmed;
  const lately = events.filter(event => event.ended > axis.now - KEPT_SECONDS);
  const past = lately.length > 0 ? `${counted(lately.length, "event")} ended in the last hour.` : "";
  if (active[0]?.code === "no_traffic") return ["", "Waiting for the first request", past];
  if (active.length > 0)
    return [active[0].severity, `${counted(active.length + doctor.omitted, "finding")} now`, past];
  if (unconfirmed > 0)
    return ["unconfirmed", `${counted(unconfirmed, "finding")} unconfirmed`,
            "No call has shown whether the fault is still there."];
  if (lately.length > 0) {
    const last = lately.reduce((a, b) => b.ended > a.ended ? b : a);
    const others = lately.length > 1 ? ` ${past}` : "";
    return ["recovered", `Nothing is wrong now, but something was ${wholeSeconds(axis.now - last.ended)} ago`,
            `${last.title}: ${last.route}, from ${moment(last.began, axis.now)}.${others}`];
  }
  const known = Math.min(axis.now - history.run.started, KEPT_SECONDS);
  return ["good", "Nothing is wrong", `No findings in the last ${wholeSeconds(known)}.`];
}

function showVerdict(view) {
  const [tone, headline, detail] = verdict(view);
  const {runs, run} = view.history;
  const restart = runs.length > 1 ? ` The daemon restarted at ${moment(run.started, run.end)}.` : "";
  byId("verdict").className = `card ${tone}`;
  fill(byId("verdict"), {headline, detail: detail + restart});
  document.title = ["critical", "warning"].includes(tone) ? `${headline} · keepwarm` : "keepwarm";
}

function showTotals({stats, history, axis}) {
  const {total, routes} = stats;
  const recent = history.recent.get(TOTAL);
  const steps = history.steps(TOTAL, axis.from);
  const inSpan = name => sum(steps.map(step => step[name]));
  const saved = sum(routes.map(({reused, connect}) =>
    reused * connect.seconds / Math.max(connect.count, 1)));
  const slow = recent.oldest_unanswered_seconds >= SLOW_CALL_SECONDS;
  fill(byId("totals"), {
    rate: rate(history.perSecond(callsOf(recent))),
    requests: `${count(callsOf(total))} since the start`,
    failing: percent(failuresOf(recent), Math.max(callsOf(recent), failuresOf(recent))),
    failures: `${counted(inSpan("errors"), "error")} and ${count(inSpan("5xx"))} 5xx ` +
              `in ${duration(axis.span)}`,
    response: duration(recent.response_seconds),
    wait: slow ? `${count(recent.unanswered)} unanswered, for up to ` +
                 wholeSeconds(recent.oldest_unanswered_seconds)
      : recent.wait_seconds === null ? "no recent calls" : `after a wait of ${duration(recent.wait_seconds)}`,
    reuse: percent(total.reused, total.requests),
    saved: `${counted(total.reused, "handshake")} saved${saved >= 1 ? `, or ${duration(saved)}` : ""}`,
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
