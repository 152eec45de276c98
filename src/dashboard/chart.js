// SVG paths in a box of 100 by 100. A step is drawn flat, and nothing is drawn where none is known.

// However few, failures must show.
const LEAST_VISIBLE = 4;
const BAR_GAP = 0.15;

// The time axis that all charts share. It ends with the open step, so it moves once a step.
export function timeAxis(run, span) {
  const to = run.origin + (Math.floor((run.end - run.origin) / run.interval) + 1) * run.interval;
  const from = to - span;
  const x = time => Math.min(Math.max(100 * (time - from) / span, 0), 100);
  const stepStart = time => to - Math.ceil((to - time) / run.interval) * run.interval;
  return {from, to, span, x, stepStart, now: run.end, interval: run.interval};
}

// The next round number at or above `value`.
export function roundUp(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return [1, 1.5, 2, 3, 4, 6, 8, 10].find(n => n * magnitude >= value) * magnitude;
}

const fixed = n => n.toFixed(2);

function box(left, right, bottom, top) {
  const [lower, upper] = [fixed(100 - bottom), fixed(100 - top)];
  return `M${fixed(left)},${lower}V${upper}H${fixed(right)}V${lower}Z`;
}

export const column = (axis, from, to) => box(axis.x(from), axis.x(to), 0, 100);

// A path for each series, from the bottom of the stack.
function stack(axis, steps, top, series) {
  const gap = axis.span / axis.interval > 100 ? 0 : BAR_GAP * axis.interval;
  const paths = series.map(() => "");
  for (const step of steps) {
    const [left, right] = [axis.x(step.at), axis.x(Math.max(step.edge - gap, step.at + 1))];
    let bottom = 0;
    series.forEach(({value, alarming}, index) => {
      const height = 100 * value(step) / top;
      if (!(height > 0)) return;
      const upper = Math.min(bottom + Math.max(height, alarming ? LEAST_VISIBLE : 0), 100);
      paths[index] += box(left, right, bottom, upper);
      bottom = upper;
    });
  }
  return paths;
}

// It breaks at a step with no value.
function line(axis, steps, top, value) {
  let end = -Infinity;
  return steps.filter(step => value(step) !== null).map(step => {
    const y = fixed(100 - 100 * value(step) / top);
    const start = Math.abs(step.at - end) < 0.1 ? `V${y}` : `M${fixed(axis.x(step.at))},${y}`;
    end = step.edge;
    return `${start}H${fixed(axis.x(end))}`;
  }).join("");
}

export function peakOf(steps, {bars = [], lines = []}) {
  const stacked = step => bars.reduce((height, {value}) => height + value(step), 0);
  const heights = step => [stacked(step), ...lines.map(({value}) => value(step))];
  return Math.max(0, ...steps.flatMap(heights));
}

// `paths` gives each path's class and outline, from back to front.
export function drawPaths(svg, paths) {
  paths.forEach(([name, outline], index) => {
    const path = svg.children[index] ??
      svg.appendChild(document.createElementNS(svg.namespaceURI, "path"));
    path.setAttribute("class", name);
    path.setAttribute("d", outline);
  });
}

export function seriesPaths(axis, steps, top, {bars = [], lines = []}) {
  return [
    ...stack(axis, steps, top, bars).map((outline, index) => [`bar ${bars[index].tone}`, outline]),
    ...lines.map(({tone, value}) => [`line ${tone}`, line(axis, steps, top, value)]),
  ];
}
