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

const headlineOf = ({title, route}) => route ? `${title}: ${route}` : title;

// Its tone, its headline and its detail. Green is only for an hour with nothing to tell.
function verdict({doctor, events, history, axis: {now}}) {
  const active = doctor.findings.filter(finding => finding.state === "active");
  const unconfirmed = doctor.findings.length - active.length + doctor.omitted_unconfirmed;
  const lately = events.filter(event => event.ended > now - KEPT_SECONDS);
  const andOthers = (all, what) => all > 1 ? `; ${counted(all - 1, `other ${what}`)}.` : ".";

  if (active[0]?.code === "no_traffic") return ["", "Waiting for the first request", ""];
  if (active.length > 0) {
    const all = active.length + doctor.omitted;
    const worst = active.find(finding => finding.severity === "critical") ?? active[0];
    const detail = headlineOf(worst) + andOthers(all, "finding");
    return [worst.severity, `${counted(all, "finding")} now`, detail];
  }
  if (unconfirmed > 0) {
    return ["unconfirmed", `${counted(unconfirmed, "finding")} unconfirmed`,
            "No call has shown whether the fault is still there."];
  }
  if (lately.length > 0) {
    const last = lately.reduce((a, b) => b.ended > a.ended ? b : a);
    const period = `from ${moment(last.began, now)} to ${moment(last.ended, now)}`;
    const detail = `${headlineOf(last)}, ${period}${andOthers(lately.length, "event")}`;
    return last.state === "ended"
      ? ["recovered", `Recovered ${wholeSeconds(now - last.ended)} ago`, detail]
      : ["", "No findings now", detail];
  }
  const known = Math.min(now - history.run.started, KEPT_SECONDS);
  return ["good", "Nothing is wrong", `No findings in the last ${wholeSeconds(known)}.`];
}

function waitNote({unanswered, oldest_unanswered_seconds: oldest, wait_seconds: wait}) {
  if (oldest >= SLOW_CALL_SECONDS)
    return `${count(unanswered)} unanswered, up to ${wholeSeconds(oldest)}`;
  return wait === null ? "no recent calls" : `after a wait of ${duration(wait)}`;
}

function showVerdict(view) {
  const [tone, headline, detail] = verdict(view);
  const {runs, run} = view.history;
  const restart = ` The daemon restarted at ${moment(run.started, run.end)}.`;
  byId("verdict").className = `card ${tone}`;
  fill(byId("verdict"), {headline, detail: runs.length > 1 ? detail + restart : detail});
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
              `${count(inSpan("5xx"))} with 5xx`,
    response: duration(recent.response_seconds),
    wait: waitNote(recent),
    reuse: percent(total.reused, total.requests),
    saved: `${counted(total.reused, "handshake")} saved`,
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
