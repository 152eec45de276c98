// SVG paths in a box of 100 by 100, from samples that each have a time `at`, in seconds.

const SHORTEST_SPAN = 30;

// The time axis ends at the newest sample, and widens as samples accumulate.
export function timeAxis(samples) {
  const end = samples.at(-1).at;
  const span = Math.max(end - samples[0].at, SHORTEST_SPAN);
  return {span, end, x: sample => 100 - 100 * (end - sample.at) / span};
}

// The next round number at or above `value`.
function roundUp(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return Math.ceil([1, 1.5, 2, 3, 4, 6, 8, 10].find(n => n * magnitude >= value) * magnitude);
}

function points(samples, top, value) {
  const {x} = timeAxis(samples);
  // A lone sample gets some width, so that there is something to see from the start.
  const drawn = samples.length > 1 ? samples : [{...samples[0], at: samples[0].at - 1}, samples[0]];
  return drawn.map(sample =>
    `${x(sample).toFixed(2)},${(100 - 100 * value(sample) / top).toFixed(2)}`);
}

const line = (samples, top, value) => `M${points(samples, top, value).join("L")}`;

const band = (samples, top, upper, lower = () => 0) =>
  `${line(samples, top, upper)}L${points(samples, top, lower).reverse().join("L")}Z`;

function draw(svg, paths) {
  for (const [name, path] of Object.entries(paths))
    svg.querySelector(`.${name}`).setAttribute("d", path);
}

// Returns the top of the scale. A limit far above the data is left out, as it would flatten it.
export function drawPool(svg, samples, marked) {
  const size = sample => sample.leased + sample.available;
  const peak = Math.max(2, ...samples.map(sample => Math.max(size(sample), sample.pending)));
  const max = samples.at(-1).max ?? Infinity;
  const top = max >= peak && max <= 4 * peak ? max : roundUp(peak);
  const waited = samples.some(sample => sample.pending > 0);
  draw(svg, {
    leased: band(samples, top, sample => sample.leased),
    available: band(samples, top, size, sample => sample.leased),
    pending: waited ? line(samples, top, sample => sample.pending) : "",
    max: max <= top ? `M0,${100 - 100 * max / top}H100` : "",
    cursor: marked ? `M${timeAxis(samples).x(marked)},0V100` : "",
  });
  return top;
}

export function drawRate(svg, samples) {
  const rates = samples.slice(1).map((sample, i) => ({
    at: sample.at,
    rate: (sample.requests - samples[i].requests) / (sample.at - samples[i].at),
  }));
  const top = Math.max(0, ...rates.map(sample => sample.rate));
  draw(svg, {
    line: top > 0 ? line(rates, top, sample => sample.rate) : "",
    fill: top > 0 ? band(rates, top, sample => sample.rate) : "",
  });
}

// The sample nearest to a point that is `fraction` of the way across.
export function sampleAt(samples, fraction) {
  const {x} = timeAxis(samples);
  const distance = sample => Math.abs(x(sample) - 100 * fraction);
  return samples.reduce((best, sample) => distance(sample) < distance(best) ? sample : best);
}
