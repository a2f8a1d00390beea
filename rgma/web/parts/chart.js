// A chart with a legend. Pointing or the arrow keys show a point's exact values, and dragging zooms.

import { fill, h } from "../lib/dom.js";
import { cellText } from "../lib/format.js";
import { MOST_BARS, guessPlot, seriesOf } from "../lib/series.js";
import { COLOURS, paint } from "./plotting.js";

const LEAST_DRAG_PX = 8;

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  for (const canvas of document.querySelectorAll("canvas")) canvas.dispatchEvent(new Event("repaint"));
});

/** `show(result, plot)` draws, and may be called again. `axis` is `{ unit, fromZero }`; `unit` writes a value. */
export function chart(axis = {}) {
  const events = {
    onpointermove,
    onpointerdown,
    onpointerup,
    onkeydown,
    onrepaint: repaint,
    onblur: () => point(null),
  };
  const canvas = h("canvas", { tabindex: 0, role: "img", ...events, onpointerleave: () => point(null) });
  const [tip, ring, band] = [h("div.tip", { role: "status" }), h("div.ring"), h("div.band")];
  const reset = h("button.reset", { onclick: () => zoomTo(null) }, "Show all");
  const legend = h("div.legend");
  let [shown, painted, zoom, dragFrom, pointed, turn] = [null, null, null, null, null, 0];
  for (const element of [tip, ring, band, reset]) element.hidden = true;

  async function show(result, plot = guessPlot(result.columns)) {
    const mine = ++turn;
    const data = await seriesOf(result, plot);
    if (mine !== turn) return;
    if (shown?.plot.x !== plot.x || data.labels) [zoom, reset.hidden] = [null, true];
    shown = { result, plot, data };
    const key = ({ name }, at) => h("span", h("i", { style: { background: COLOURS[at] } }), name);
    const remarks = [
      !plot.y.length ? "A chart needs a column of numbers." : !data.series.length && "No points yet.",
      data.left.series && "Further series are left out.",
      data.left.labels && `These are the first ${MOST_BARS} labels.`,
      plot.kind === "bars" &&
        data.series.some(({ xs }) => xs.length > data.labels.length) &&
        "Bars with one label overlap.",
      data.isTime && "UTC",
    ];
    fill(legend, data.series.map(key), h("em", remarks.filter(Boolean).join(" ")));
    canvas.ariaLabel = `Chart of ${plot.y.map((at) => result.columns[at].name).join(", ")}`;
    repaint();
  }

  function repaint() {
    if (!shown || !canvas.clientWidth) return;
    painted = shown.data.series.length ? paint(canvas, shown.data, { kind: shown.plot.kind, zoom, ...axis }) : null;
    if (!painted) canvas.getContext("2d").reset();
    point(pointed && nearest(pointed.left, pointed.top));
  }

  function zoomTo(range) {
    [zoom, reset.hidden] = [range, !range];
    repaint();
  }

  function nearest(x, y) {
    const distance = ({ left, top }) => Math.hypot(3 * (left - x), top - y);
    return painted?.marks.reduce((best, mark) => (best && distance(best) <= distance(mark) ? best : mark), null);
  }

  function point(mark) {
    pointed = mark;
    tip.hidden = ring.hidden = !mark;
    if (!mark) return;
    const { result, plot } = shown;
    const row = result.row(mark.series.rows[mark.point]);
    const line = (at) => h("div", h("span", result.columns[at].name), cellText(row[at], result.columns[at].type));
    fill(tip, [...new Set([plot.by, plot.x, mark.series.column])].filter((at) => at >= 0).map(line));
    const left = mark.left > canvas.clientWidth / 2 ? mark.left - tip.offsetWidth - 12 : mark.left + 12;
    Object.assign(tip.style, {
      left: `${Math.max(left, 0)}px`,
      top: `${Math.max(mark.top - tip.offsetHeight - 8, 0)}px`,
    });
    Object.assign(ring.style, { left: `${mark.left}px`, top: `${mark.top}px` });
  }

  function onpointerdown(event) {
    if (!painted || shown.data.labels || event.button || event.pointerType === "touch") return;
    dragFrom = event.offsetX;
    canvas.setPointerCapture(event.pointerId);
  }

  function onpointermove({ offsetX, offsetY }) {
    band.hidden = dragFrom === null;
    Object.assign(band.style, { left: `${Math.min(dragFrom, offsetX)}px`, width: `${Math.abs(offsetX - dragFrom)}px` });
    point(dragFrom === null ? nearest(offsetX, offsetY) : null);
  }

  function onpointerup({ offsetX }) {
    if (dragFrom !== null && Math.abs(offsetX - dragFrom) > LEAST_DRAG_PX) {
      const range = [Math.min(dragFrom, offsetX), Math.max(dragFrom, offsetX)].map(painted.valueAt);
      if (range[0] < range[1]) zoomTo(range);
    }
    [dragFrom, band.hidden] = [null, true];
  }

  function onkeydown(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (event.key === "Escape") zoomTo(null);
    if (!step || !painted || event.altKey) return;
    event.preventDefault();
    const { marks } = painted;
    point(marks.at(pointed ? (marks.indexOf(pointed) + step) % marks.length : Math.min(step, 0)));
  }

  new ResizeObserver(repaint).observe(canvas);
  return { element: h("figure.chart", h("div.plot", canvas, band, ring, tip, reset), legend), show };
}

/** A panel's `draw` for a chart, which keeps its zoom from one result to the next. */
export function charted(axis) {
  const { element, show } = chart({ fromZero: true, ...axis });
  return async (result) => show(result).then(() => element);
}
