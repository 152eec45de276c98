// The findings, which are about now, and the events that have ended.

import {Pager, byId, field, fill, setText, showList} from "./dom.js";
import {count, moment, parseTime, wholeSeconds} from "./format.js";
import {KEPT_SECONDS, keyOf} from "./history.js";
import {linkToRoute} from "./location.js";

const ENDINGS = {ended: "", interrupted: ", up to the restart", unconfirmed: ", then unconfirmed"};

const pagers = {};

export function enableFindings(redraw) {
  pagers.findings = new Pager(byId("more-findings"), 3, redraw);
  pagers.events = new Pager(byId("more-events"), 4, redraw);
}

export const shareShown = (shown, all) => shown < all ? `${count(shown)} of ${count(all)}` : "";

function age({state, began, last_seen}, now) {
  if (state === "unconfirmed")
    return `unconfirmed: last seen at ${moment(parseTime(last_seen), now)}`;
  return last_seen === null ? "" : `since ${moment(parseTime(began), now)}`;
}

function showSnippets(parent, texts) {
  showList(parent, "snippet", [...texts.entries()], ([index]) => index,
           (snippet, [, text]) => fill(snippet, {text}));
}

// What stands between backticks is something to type.
function showAdvice(node, {code, advice}) {
  const [prose, yaml] = advice.split("\n\n");
  const phrases = prose.split("`");
  showList(node.querySelector(".advice"), "phrase", [...phrases.entries()], ([index]) => index,
           (span, [index, text]) => {
    span.classList.toggle("command", index % 2 === 1);
    fill(span, {text});
  });
  showSnippets(node.querySelector(".yaml"), [yaml]);
  // Before the first request, the commands are what the reader came for.
  const commands = code === "no_traffic" ? phrases.filter((_, index) => index % 2 === 1) : [];
  showSnippets(node.querySelector(".commands"), commands);
}

export function showFindings(view) {
  const {doctor, axis} = view;
  const {findings, omitted, omitted_unconfirmed} = doctor;
  const shown = pagers.findings.take(findings);
  byId("findings-section").hidden = findings.length === 0;
  const all = findings.length + omitted + omitted_unconfirmed;
  setText(byId("findings-note"), shareShown(shown.length, all));
  showList(byId("findings"), "finding", shown, finding => `${finding.code} ${keyOf(finding)}`,
           (node, finding) => {
    const {title, code, route, rule, evidence, severity, state} = finding;
    node.className = `card finding ${severity} ${state}`;
    fill(node, {title, code, route: route ?? rule ?? "", evidence,
                age: age(finding, axis.now)});
    linkToRoute(field(node, "route"), route, view);
    showAdvice(node, finding);
  });
}

export function showEvents(view) {
  const {events, axis} = view;
  // Newest first, but warnings must not push the last hour's outages out of sight.
  const leads = event => event.severity === "critical" && event.ended > axis.now - KEPT_SECONDS;
  const ended = events.filter(event => event.ended !== null).sort((a, b) => leads(b) - leads(a));
  const shown = pagers.events.take(ended);
  byId("events-section").hidden = ended.length === 0;
  setText(byId("events-note"), shareShown(shown.length, ended.length));
  showList(byId("events"), "event", shown, event => event.id, (node, event) => {
    const {title, code, route, evidence, began, ended, severity, state} = event;
    const lasted = wholeSeconds(Math.max(ended - began, 1));
    const length = `for ${lasted}${ENDINGS[state]}`;
    node.className = `event ${severity}`;
    fill(node, {title, code, route, evidence, length, began: moment(began, axis.now)});
    linkToRoute(field(node, "route"), route, view);
  });
}
