// The four plots: throughput, lag, watermark delay and checkpoints.

import { byId, bytes, count, duration, element, empty, fill, shape, short } from "./dom.js";

const [WIDTH, HEIGHT] = [300, 100];
const LEAST_SPAN_MS = 10_000;
const LEAST_BARS = 12;
/** A rate is taken over this many samples. */
const SMOOTHING = 2;

/** A round number at or above `value`. */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 10)));
  return power * ([1, 2, 3, 4, 5, 6, 8].find((step) => step * power >= value * 1.05) ?? 10);
}

function frame(top, left, marks) {
  const rules = [0, 0.5, 1].map((share) => shape("line", { x2: WIDTH, y1: share * HEIGHT, y2: share * HEIGHT }));
  return [
    element("div.axis", top),
    shape("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": true }, ...rules, ...marks),
    element("div.axis", element("span", left), element("span", "now")),
  ];
}

/** `series` maps a colour's class to points of time and value. */
function lines(series, format) {
  const points = Object.values(series).flat();
  const end = Math.max(...points.map(([time]) => time));
  const span = Math.max(end - Math.min(...points.map(([time]) => time)), LEAST_SPAN_MS);
  const top = ceiling(Math.max(...points.map(([, value]) => value)));
  const x = (time) => (WIDTH * (1 - (end - time) / span)).toFixed(1);
  const marks = Object.entries(series).map(([colour, own]) => {
    const line = own.map(([time, value]) => `${x(time)},${(HEIGHT * (1 - value / top)).toFixed(1)}`).join(" ");
    const area = `${x(own[0][0])},${HEIGHT} ${line} ${x(own.at(-1)[0])},${HEIGHT}`;
    return shape("g", { class: colour }, shape("polygon", { points: area }), shape("polyline", { points: line }));
  });
  return frame(format(top), `${duration(span)} ago`, marks);
}

const figure = (value, ...units) => element("p.figure", element("b", value), units);
const unit = (text, colour) => element(colour ? `span.legend.${colour}` : "span", text);

function throughput({ history }) {
  const rate = (rows) => history.slice(1).map((sample, place) => {
    const before = history[Math.max(place + 1 - SMOOTHING, 0)];
    return [sample.at_ms, (1000 * (sample[rows] - before[rows])) / (sample.at_ms - before.at_ms)];
  });
  const [into, out] = [rate("rows_in"), rate("rows_out")];
  if (into.length === 0) return empty("Measuring…");
  return [
    figure(short(into.at(-1)[1]), unit("rows/s in", "blue"), unit(`${short(out.at(-1)[1])} out`, "teal")),
    lines({ blue: into, teal: out }, short),
  ];
}

function lag({ history }) {
  const points = history.filter((sample) => sample.lag !== null).map((sample) => [sample.at_ms, sample.lag]);
  if (points.length === 0) return empty("These sources do not count what is still to read.");
  return [figure(count(points.at(-1)[1]), unit("records to read")), lines({ violet: points }, short)];
}

function delay({ history }) {
  const timed = history.filter((sample) => sample.watermark_ms !== null);
  const points = timed.map((sample) => [sample.at_ms, Math.max(sample.at_ms - sample.watermark_ms, 0)]);
  if (points.length === 0) return empty("No table has a watermark yet.");
  return [figure(duration(points.at(-1)[1]), unit("behind the clock")), lines({ amber: points }, duration)];
}

function checkpoints({ checkpoints: { recent }, now_ms }) {
  if (recent.length === 0) return empty("None yet in this run.");
  const [last, top] = [recent.at(-1), ceiling(Math.max(...recent.map((each) => each.took_ms)))];
  const width = WIDTH / Math.max(recent.length, LEAST_BARS);
  const bars = recent.map((each, place) => {
    const [x, height] = [WIDTH - (recent.length - place - 0.25) * width, Math.max((HEIGHT * each.took_ms) / top, 2)];
    const title = `${duration(each.took_ms)}: ${bytes(each.uploaded_bytes)} uploaded, of ${bytes(each.bytes)}`;
    return shape("rect", { class: "teal", x, y: HEIGHT - height, width: 0.75 * width, height }, shape("title", {}, title));
  });
  return [
    figure(duration(now_ms - last.at_ms), unit(`ago · ${bytes(last.bytes)} in ${duration(last.took_ms)}`)),
    frame(duration(top), `the last ${recent.length}`, bars),
  ];
}

const PLOTS = [
  ["throughput", "Throughput", throughput],
  ["lag", "Lag", lag],
  ["delay", "Watermark delay", delay],
  ["checkpoints", "Checkpoints", checkpoints],
];

export function showPlots(status) {
  for (const [id, title, draw] of PLOTS) fill(byId(id), element("h2", title), draw(status));
}
