// What each chart shows. `tone` names a colour in style.css, and `least` is the smallest scale.

import {count, duration, rate} from "./format.js";
import {callsOf} from "./history.js";

const perSecond = pick => step => pick(step) / step.seconds;

export const CALLS = {
  title: "Calls a second",
  format: rate,
  least: 0.1,
  bars: [
    {label: "errors", tone: "errors", alarming: true, value: perSecond(step => step.errors)},
    {label: "5xx", tone: "status5", alarming: true, value: perSecond(step => step["5xx"])},
    {label: "4xx", tone: "status4", value: perSecond(step => step["4xx"])},
    {label: "2xx, 3xx", tone: "status2", value: perSecond(step => step["2xx"] + step["3xx"])},
    {label: "tunnels", tone: "tunnels", value: perSecond(step => step.tunnels)},
  ],
  lines: [{label: "asked", tone: "asked", value: perSecond(callsOf)}],
};

const TIMES = {
  title: "Mean time",
  format: duration,
  least: 0.001,
  lines: [
    {label: "response", tone: "response", value: step => step.response_seconds},
    {label: "wait", tone: "pending", value: step => step.wait_seconds},
  ],
};

// The peaks of leased and available come at different moments, so their sum would mean nothing.
const POOL = {
  title: "Connections at peak",
  format: count,
  least: 2,
  limited: true,
  bars: [
    {label: "leased", tone: "leased", value: step => step.leased},
    {label: "pending", tone: "pending", alarming: true, value: step => step.pending},
  ],
  lines: [{label: "available", tone: "available", value: step => step.available}],
};

export const LANES = [CALLS, TIMES, POOL];
