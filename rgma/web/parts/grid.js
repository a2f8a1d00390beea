// A result of any length. Only the rows in view are elements; the scroll bar belongs to an empty spacer.

import { fill, h } from "../lib/dom.js";
import { cellText, whole } from "../lib/format.js";
import { isNumeric } from "../lib/sql.js";

const [ROW_PX, HEAD_PX] = [26, 44]; // As in the style sheet.
const TALLEST_PX = 8e6; // Browsers cap an element's height, so past this a pixel stands for more rows.
const WIDEST_CH = 60;

const clamp = (value, least, most) => Math.max(least, Math.min(value, most));

/** Call `update` when the result has grown. With `newestFirst`, its last row is at the top. */
export function grid(result, { newestFirst = false } = {}) {
  const { columns } = result;
  const heading = ({ name, type }) =>
    h("th", { scope: "col", class: isNumeric(type) && "number", title: `${name} ${type}` }, name, h("small", type));
  const headings = [h("th", { "aria-label": "Row" }), ...columns.map(heading)];
  const widths = [0, ...columns.map(({ name, type }) => Math.max(name.length, type.length * 0.85))];
  const body = h("tbody", { onclick });
  const sheet = h("table", h("thead", h("tr", headings)), body);
  const spacer = h("div.spacer", sheet);
  const view = h("div.grid-view", { tabindex: 0, role: "group", "aria-label": "Rows", onscroll, onkeydown }, spacer);
  const detail = h("pre.grid-detail", { "aria-live": "polite", hidden: true });
  let [first, scrolledTo, drawnTotal, chosen, isLaidOut] = [0, 0, 0, null, false];

  const rowAt = (index) => result.row(newestFirst ? result.count - 1 - index : index);
  const total = () => (newestFirst ? result.received : result.count);
  // Until the browser has laid the grid out, asking for its height would make it do that twice.
  const height = () => (isLaidOut ? view.clientHeight : innerHeight);
  const fitting = () => Math.max(1, Math.floor((height() - HEAD_PX) / ROW_PX));
  const lastFirst = () => Math.max(0, result.count - fitting());
  const range = () => Math.max(1, view.scrollHeight - view.clientHeight);

  function drawCell(value, column, index) {
    const { type } = columns[column];
    const text = cellText(value, type)
      .slice(0, 2 * WIDEST_CH)
      .replaceAll("\n", "↵");
    widths[column + 1] = Math.max(widths[column + 1], text.length);
    const cell = h("td", text);
    cell.classList.toggle("number", isNumeric(type));
    cell.classList.toggle("null", value === null);
    cell.classList.toggle("chosen", chosen?.row === index && chosen.column === column);
    return cell;
  }

  function drawRow(index) {
    const number = whole(newestFirst ? total() - index : index + 1);
    widths[0] = Math.max(widths[0], number.length);
    return h(
      "tr",
      h("th", { scope: "row" }, number),
      rowAt(index).map((value, column) => drawCell(value, column, index)),
    );
  }

  function update() {
    spacer.style.height = `${Math.min(HEAD_PX + result.count * ROW_PX, TALLEST_PX)}px`;
    if (total() !== drawnTotal) holdPlace();
    first = Math.min(first, lastFirst());
    fill(
      body,
      Array.from({ length: Math.min(fitting(), result.count - first) }, (_, at) => drawRow(first + at)),
    );
    // Columns only ever widen, so that they hold still while the rows scroll.
    headings.forEach((th, at) => (th.style.width = `calc(${Math.min(widths[at], WIDEST_CH)}ch + 26px)`));
  }

  /** New rows do not move those that the reader has scrolled to or chosen. */
  function holdPlace() {
    const above = newestFirst ? total() - drawnTotal : 0;
    drawnTotal = total();
    if (chosen) chosen.row += above;
    if (first) scrollToRow(first + above);
  }

  function scrollToRow(index) {
    first = index;
    view.scrollTop = (first / Math.max(1, lastFirst())) * range();
    scrolledTo = view.scrollTop;
  }

  function onscroll() {
    if (view.scrollTop === scrolledTo) return;
    scrolledTo = view.scrollTop;
    first = Math.round((scrolledTo / range()) * lastFirst());
    update();
  }

  function choose(row, column) {
    if (!result.count) return;
    chosen = { row: clamp(row, 0, result.count - 1), column: clamp(column, 0, columns.length - 1) };
    const { name, type } = columns[chosen.column];
    fill(detail, h("b", name), h("span", cellText(rowAt(chosen.row)[chosen.column], type))).hidden = false;
    scrollToRow(clamp(first, chosen.row - fitting() + 1, chosen.row));
    const { offsetLeft, offsetWidth } = headings[chosen.column + 1];
    view.scrollLeft = clamp(view.scrollLeft, offsetLeft + offsetWidth - view.clientWidth, chosen.column && offsetLeft);
    update();
  }

  function onclick({ target }) {
    if (target.matches("td") && getSelection().isCollapsed) {
      choose(first + target.parentElement.sectionRowIndex, target.cellIndex - 1);
    }
  }

  function onkeydown(event) {
    const move = {
      ArrowUp: [-1, 0],
      ArrowDown: [1, 0],
      ArrowLeft: [0, -1],
      ArrowRight: [0, 1],
      PageUp: [-fitting(), 0],
      PageDown: [fitting(), 0],
      Home: [-Infinity, 0],
      End: [Infinity, 0],
    }[event.key];
    if (event.key === "c" && (event.ctrlKey || event.metaKey) && chosen && getSelection().isCollapsed) {
      getSelection().selectAllChildren(detail.lastChild); // The browser then copies it.
    } else if (move && !event.altKey) {
      event.preventDefault();
      const isFirstStep = !chosen && event.key.startsWith("Arrow");
      if (isFirstStep) choose(first, 0);
      else choose((chosen?.row ?? first) + move[0], (chosen?.column ?? 0) + move[1]);
    }
  }

  new ResizeObserver(() => {
    isLaidOut = true;
    requestAnimationFrame(update);
  }).observe(view);
  return { element: h("div.grid", view, detail), update };
}
