// The controls that choose what a chart shows, and how that choice is kept in the address.

import { h, select } from "../lib/dom.js";
import { MOST_SERIES, guessPlot } from "../lib/series.js";
import { isNumeric } from "../lib/sql.js";

const KINDS = [
  ["line", "Lines"],
  ["points", "Points"],
  ["bars", "Bars"],
];

export const plotText = ({ kind, x, by, y }) => [kind, x, by, ...y].join("_");

/** What `plotText` wrote, or a guess if that does not fit these columns. */
export function plotFrom(text, columns) {
  const [kind, ...numbers] = (text ?? "").split("_");
  const [x, by, ...y] = numbers.map(Number);
  const fits =
    KINDS.some(([known]) => known === kind) &&
    [x, by].every((at) => at === -1 || columns[at]) &&
    y.length <= MOST_SERIES &&
    y.every((at) => isNumeric(columns[at]?.type));
  return fits ? { kind, x, by, y } : guessPlot(columns);
}

export function plotPicker(columns, plot, onChange) {
  const named = columns.map(({ name }, at) => [at, name]);
  const kind = select(KINDS, plot.kind);
  const x = select([[-1, "Row number"], ...named], plot.x);
  const by = select([[-1, "Nothing"], ...named], plot.by);
  const boxes = named
    .filter(([at]) => isNumeric(columns[at].type))
    .map(([at, name]) => h("label", h("input", { type: "checkbox", value: at, checked: plot.y.includes(at) }), name));
  const values = h("span.values", { role: "group", "aria-label": "Values" }, boxes);

  function onchange() {
    const y = [...values.querySelectorAll(":checked")].map((box) => Number(box.value)).slice(0, MOST_SERIES);
    onChange({ kind: kind.value, x: Number(x.value), by: Number(by.value), y });
  }
  const labelled = (text, control) => h("label", h("span.muted", text), control);
  return h("div.bar", { onchange }, labelled("Draw", kind), labelled("Across", x), labelled("Split by", by), values);
}
