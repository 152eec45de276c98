// The table of apps: who calls which upstream, what that has saved, and what is not pooled.

import {Pager, byId, field, fill, setText, showList} from "./dom.js";
import {shareShown} from "./findings.js";
import {NOTHING, count, duration, percent} from "./format.js";
import {callsOf} from "./history.js";
import {linkToRoute} from "./location.js";

let pager;

export function enableApps(redraw) {
  pager = new Pager(byId("more-apps"), 6, redraw);
}

function showApp(node, app, view) {
  const {user, unit, route, not_pooled: reason, command} = app;
  const gain = `Pooling would have saved about ${duration(app.would_save_seconds)}.`;
  fill(node, {
    user: user ?? "not known",
    unit: unit ?? "",
    route,
    calls: count(callsOf(app)),
    pooled: percent(app.requests, callsOf(app)),
    saved: app.saved_seconds > 0 ? duration(app.saved_seconds) : NOTHING,
    why: reason ? `${app.explanation} ${gain}` : "",
    command: command ?? "",
  });
  field(node, "user").classList.toggle("quiet", user === null);
  field(node, "pooled").classList.toggle("caution", reason !== null);
  node.querySelector(".snippet").hidden = command === null;
  const listed = view.stats.routes.some(row => row.route === route);
  linkToRoute(field(node, "route"), listed && route, view);
}

export function showApps(view) {
  const {apps} = view;
  const shown = pager.take(apps);
  byId("apps-section").hidden = apps.length === 0;
  setText(byId("apps-note"), shareShown(shown.length, apps.length));
  // Two rows may have the same names for a moment, until the daemon joins them.
  const rows = new Map(shown.map(app => [JSON.stringify([app.user, app.unit, app.route]), app]));
  showList(byId("apps"), "app", [...rows], ([key]) => key,
           (node, [, app]) => showApp(node, app, view));
}
