// Who sends how much to whom, as a square of shaded cells.

import { fill, h } from "../lib/dom.js";
import { bytes, counted, whole } from "../lib/format.js";
import { COLOURS, blank, faintly } from "./plotting.js";
import { floatingTip } from "./tip.js";

const MOST_SIDE = 64;
const FAINTEST = 0.15;

export const matrixSql = (where) => `-- Past ${MOST_SIDE} ranks, neighbours are added together.
WITH pairs AS (
  SELECT * FROM monitor.trace_matrix WHERE ${where} AND sender IS NOT NULL AND receiver IS NOT NULL
), ranks AS (
  SELECT rank, (row_number() OVER (ORDER BY rank) - 1) // ceil(count(*) OVER () / ${MOST_SIDE})::BIGINT AS part
  FROM (SELECT sender AS rank FROM pairs UNION SELECT receiver FROM pairs)
), parts AS (
  SELECT rank, part, concat_ws('–', min(rank) OVER same, nullif(max(rank) OVER same, min(rank) OVER same)) AS label
  FROM ranks WINDOW same AS (PARTITION BY part)
)
SELECT s.part AS down, r.part AS across, s.label AS senders, r.label AS receivers,
  sum(messages) AS messages, coalesce(sum(bytes), 0) AS bytes, bool_and(is_exact) AS is_exact
FROM pairs JOIN parts AS s ON s.rank = sender JOIN parts AS r ON r.rank = receiver
GROUP BY ALL`;

/** A panel's `draw` for the rows of `matrixSql`. */
export function matrix() {
  const [tip, scale] = [floatingTip(), h("span")];
  const label = "Senders down, receivers across";
  const events = { onrepaint: repaint, onpointermove, onpointerleave: () => tip.show(null) };
  const canvas = h("canvas", { role: "img", "aria-label": label, ...events });
  const choices = ["bytes", "messages"].map((field) => h("option", field));
  const measure = h("select", { "aria-label": "Shade by", onchange: repaint }, choices);
  const element = h("figure.matrix", canvas, h("div.legend", label, measure, h("i"), scale), tip.element);
  let [cells, cellAt] = [[], () => undefined];

  function repaint() {
    if (!canvas.clientWidth) return;
    const { pen, width } = blank(canvas);
    const labels = [];
    for (const { down, across, senders, receivers } of cells) [labels[down], labels[across]] = [senders, receivers];
    const widest = Math.max(...labels.map((text) => pen.measureText(text).width));
    const [left, top] = [widest + 8, 18];
    const size = (width - Math.max(left, top)) / labels.length;
    Object.assign(pen, { textAlign: "right", textBaseline: "middle" });
    labels.forEach((text, at) => at % Math.ceil(18 / size) || pen.fillText(text, left - 6, top + (at + 0.5) * size));
    pen.textAlign = "center";
    const stride = Math.ceil((widest + 12) / size);
    labels.forEach((text, at) => {
      const middle = left + (at + 0.5) * size;
      if (at % stride === 0 && middle + pen.measureText(text).width / 2 <= width) pen.fillText(text, middle, top / 2);
    });
    faintly(pen, 0.07, () => pen.fillRect(left, top, size * labels.length, size * labels.length));

    const most = Math.max(...cells.map((cell) => cell[measure.value]));
    const side = size > 8 ? size - 1 : size;
    pen.fillStyle = COLOURS[0];
    for (const cell of cells) {
      const shade = FAINTEST + ((1 - FAINTEST) * cell[measure.value]) / (most || 1);
      faintly(pen, shade, () => pen.fillRect(left + cell.across * size, top + cell.down * size, side, side));
    }
    const isShort = cells.some(({ is_exact }) => is_exact === "false");
    fill(scale, measure.value === "bytes" ? bytes(most) : whole(most), isShort && ". The trace has gaps.");
    const index = (offset) => String(Math.floor(offset / size));
    cellAt = (x, y) => cells.find(({ down, across }) => across === index(x - left) && down === index(y - top));
  }

  function onpointermove(event) {
    const cell = cellAt(event.offsetX, event.offsetY);
    const lines = cell && [
      ["From rank", cell.senders],
      ["To rank", cell.receivers],
      [cell.is_exact === "true" ? "Sent" : "At least", counted(cell.messages, "message")],
      ["Size", counted(cell.bytes, "byte")],
    ];
    tip.show(lines, event);
  }

  new ResizeObserver(repaint).observe(canvas);
  return (result) => {
    cells = result.records();
    repaint();
    return element;
  };
}
