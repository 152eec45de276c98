// The findings, which are about now, and the events that have ended.

import {Pager, byId, fill, setText, showList} from "./dom.js";
import {count, moment, parseTime, wholeSeconds} from "./format.js";
import {keyOf} from "./history.js";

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

export function showFindings({doctor, axis}) {
  const {findings, omitted, omitted_unconfirmed} = doctor;
  const shown = pagers.findings.take(findings);
  byId("findings-section").hidden = findings.length === 0;
  const all = findings.length + omitted + omitted_unconfirmed;
  setText(byId("findings-note"), shareShown(shown.length, all));
  showList(byId("findings"), "finding", shown, finding => `${finding.code} ${keyOf(finding)}`,
           (node, finding) => {
    const {title, code, route, evidence, severity, state} = finding;
    node.className = `card finding ${severity} ${state}`;
    fill(node, {title, code, route: route ?? "", evidence, age: age(finding, axis.now)});
    showAdvice(node, finding);
  });
}

export function showEvents({events, axis}) {
  const ended = events.filter(event => event.ended !== null);
  const shown = pagers.events.take(ended);
  byId("events-section").hidden = ended.length === 0;
  setText(byId("events-note"), shareShown(shown.length, ended.length));
  showList(byId("events"), "event", shown, event => event.id, (node, event) => {
    const {title, code, route, evidence, began, ended, severity, state} = event;
    const lasted = wholeSeconds(Math.max(ended - began, 1));
    const length = `for ${lasted}${ENDINGS[state]}`;
    node.className = `event ${severity}`;
    fill(node, {title, code, route, evidence, length, began: moment(began, axis.now)});
  });
}
