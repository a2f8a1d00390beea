// Paints series on a canvas.

import { numberTicks, roundStep, timeTicks } from "../lib/ticks.js";

export const COLOURS = [
  "#3b7cf5",
  "#e8890c",
  "#17a673",
  "#e0508a",
  "#8f66e8",
  "#14a3bd",
  "#b39700",
  "#e0523f",
  "#7a9a2e",
  "#8492a6",
];
const MARGIN = { top: 10, right: 18, bottom: 26 };
const DOT_PX = 3;

/** Clears a canvas, and gives a pen in its text's colour that counts in CSS pixels. */
export function blank(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const pen = canvas.getContext("2d");
  const { color, fontFamily } = getComputedStyle(canvas);
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { font: `11px ${fontFamily}`, fillStyle: color, lineJoin: "round", lineWidth: 1.6 });
  return { pen, width, height, ink: color };
}

/** Gives the marks that it made, as `{ left, top, series, point }`, and `valueAt` for a place across. */
export function paint(canvas, data, { kind, zoom, unit, fromZero }) {
  const { pen, width, height } = blank(canvas);
  const [xs, ys] = extents(data, zoom, fromZero || kind === "bars");
  const bottom = height - MARGIN.bottom;
  const step = roundStep((ys[1] - ys[0]) / Math.max(2, Math.floor(height / 42)));
  const [low, high] = [Math.floor(ys[0] / step) * step, Math.ceil(ys[1] / step) * step];
  const yTicks = numberTicks(low, high, step).map(([value, label]) => [value, unit?.(value) ?? label]);
  const left = 14 + Math.max(0, ...yTicks.map(([, label]) => pen.measureText(label).width));
  const across = width - MARGIN.right - left;
  const frame = {
    xs,
    across,
    x: (value) => left + ((value - xs[0]) / (xs[1] - xs[0])) * across,
    y: (value) => bottom - ((value - low) / (high - low)) * (bottom - MARGIN.top),
  };

  Object.assign(pen, { textAlign: "right", textBaseline: "middle" });
  for (const [value, label] of yTicks) {
    pen.fillText(label, left - 8, frame.y(value));
    faintly(pen, value ? 0.16 : 0.45, () => pen.fillRect(left, Math.round(frame.y(value)), across, 1));
  }
  pen.textAlign = "center";
  for (const [value, label] of ticksAcross(data, xs, across)) {
    const half = pen.measureText(label).width / 2;
    pen.fillText(label, Math.max(half, Math.min(frame.x(value), width - half)), bottom + 15);
  }

  const marks = data.series.flatMap((series, at) => {
    pen.fillStyle = pen.strokeStyle = COLOURS[at];
    return PAINTERS[kind](pen, series, frame, at, data.series.length);
  });
  return { marks, valueAt: (place) => xs[0] + ((place - left) / across) * (xs[1] - xs[0]) };
}

export function faintly(pen, alpha, draw) {
  pen.globalAlpha = alpha;
  draw();
  pen.globalAlpha = 1;
}

function extents({ series, labels }, zoom, fromZero) {
  let [x0, x1, y0, y1] = [Infinity, -Infinity, Infinity, -Infinity];
  for (const { xs, ys } of series) {
    for (let at = 0; at < xs.length; at++) {
      if (zoom && (xs[at] < zoom[0] || xs[at] > zoom[1])) continue;
      x0 = Math.min(x0, xs[at]);
      x1 = Math.max(x1, xs[at]);
      y0 = Math.min(y0, ys[at]);
      y1 = Math.max(y1, ys[at]);
    }
  }
  if (y0 > y1) [y0, y1] = [0, 1];
  if (fromZero || y0 === y1 || (y0 > 0 && y0 < y1 / 2)) [y0, y1] = [Math.min(y0, 0), Math.max(y1, 0)];
  const apart = (low, high) => (low < high ? [low, high] : [low, low + Math.max(1, Math.abs(low) * 1e-9)]);
  return [labels ? [-0.5, labels.length - 0.5] : (zoom ?? apart(x0, x1)), apart(y0, y1)];
}

function ticksAcross({ labels, isTime }, [low, high], across) {
  const count = Math.max(2, Math.floor(across / 90));
  if (isTime) return timeTicks(low, high, count);
  if (!labels) return numberTicks(low, high, roundStep((high - low) / count));
  const texts = labels.map((label) => String(label ?? "NULL"));
  const longest = Math.min(Math.max(...texts.map((text) => text.length)), 20);
  const stride = Math.ceil((labels.length * (longest + 2) * 7) / across);
  const short = (text) => (text.length > longest ? `${text.slice(0, longest - 1)}…` : text);
  return texts.map((text, at) => [at, short(text)]).filter(([at]) => at % stride === 0);
}

const markOf = (series, point, { x, y }) => ({ left: x(series.xs[point]), top: y(series.ys[point]), series, point });

function dot(pen, { left, top }) {
  pen.beginPath();
  pen.arc(left, top, DOT_PX - 0.5, 0, 2 * Math.PI);
  pen.fill();
}

function forEachInView({ xs }, { xs: [low, high] }, visit) {
  for (let point = 0; point < xs.length; point++) if (xs[point] >= low && xs[point] <= high) visit(point);
}

const PAINTERS = {
  /** Each column of pixels keeps its first, last, least and greatest point, so no spike is lost. */
  line(pen, series, frame) {
    const { xs, ys } = series;
    const pixels = [];
    forEachInView(series, frame, (point) => {
      const kept = (pixels[Math.round(frame.x(xs[point]))] ??= [point, point, point, point]);
      if (xs[point] < xs[kept[0]]) kept[0] = point;
      if (ys[point] < ys[kept[1]]) kept[1] = point;
      if (ys[point] > ys[kept[2]]) kept[2] = point;
      if (xs[point] >= xs[kept[3]]) kept[3] = point;
    });
    const points = pixels.flatMap((kept) => [...new Set(kept)].sort((a, b) => xs[a] - xs[b]));
    const marks = points.map((point) => markOf(series, point, frame));
    pen.beginPath();
    for (const { left, top } of marks) pen.lineTo(left, top);
    pen.stroke();
    if (marks.length < frame.across / 30) for (const mark of marks) dot(pen, mark);
    return marks;
  },

  /** Of points that would cover each other, one is drawn. */
  points(pen, series, frame) {
    const spots = new Map();
    const spot = (place) => Math.round(place / DOT_PX);
    forEachInView(series, frame, (point) => {
      spots.set(spot(frame.x(series.xs[point])) * 4096 + spot(frame.y(series.ys[point])), point);
    });
    const marks = [...spots.values()].map((point) => markOf(series, point, frame));
    faintly(pen, 0.75, () => marks.forEach((mark) => dot(pen, mark)));
    return marks;
  },

  /** Rows with the same label overlap, so their extremes are all that shows. */
  bars(pen, series, frame, order, count) {
    const width = Math.min((frame.x(1) - frame.x(0)) * 0.76, 72 * count) / count;
    const longest = new Map();
    series.ys.forEach((value, point) => {
      const key = 2 * series.xs[point] + (value < 0);
      if (!(Math.abs(series.ys[longest.get(key)]) >= Math.abs(value))) longest.set(key, point);
    });
    return [...longest.values()].map((point) => {
      const mark = markOf(series, point, frame);
      mark.left += (order - (count - 1) / 2) * width;
      pen.fillRect(mark.left - width / 2, mark.top, Math.max(width - 1, 1), frame.y(0) - mark.top);
      return mark;
    });
  },
};
