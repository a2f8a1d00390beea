// A text area for SQL. Its own text is transparent, over a coloured copy, so editing stays the browser's.

import { fill, h } from "../lib/dom.js";

const LONGEST_COLOURED = 20_000;
const KEYWORDS = `all alter analyze and archive as asc between by case cast checkpoint create cross delete desc describe
  distinct drop else end except exists explain false filter from full grant group having ilike in inner insert intersect
  interval into is join key left like limit materialized not null offset on or order over partition primary qualify revoke
  right schema select show subscribe summarize table then to true union using values view when where window with`;
const TOKEN = new RegExp(
  [
    /(?<comment>--.*|\/\*[^]*?(?:\*\/|$))/.source,
    /(?<text>'[^']*'?)|"[^"]*"?/.source,
    /(?<number>\b\d+(?:\.\d+)?(?:e[+-]?\d+)?\b)/.source,
    `(?<keyword>\\b(?:${KEYWORDS.split(/\s+/).join("|")})\\b)`,
    /\w+|\s+|[^]/.source,
  ].join("|"),
  "gi",
);

export function coloured(statement) {
  if (statement.length > LONGEST_COLOURED) return statement;
  return [...statement.matchAll(TOKEN)].map(({ 0: token, groups }) => {
    const kind = Object.keys(groups).find((name) => groups[name]);
    return kind ? h(`span.sql-${kind}`, token) : token;
  });
}

/** Ctrl-Enter submits the form that it is in. */
export function editor(statement, attributes = {}) {
  const copy = h("pre", { "aria-hidden": "true" });
  const oninput = () => fill(copy, coloured(area.value), "\n");
  function onkeydown(event) {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    if (!event.repeat) area.form.requestSubmit();
  }
  const plain = { spellcheck: "false", autocapitalize: "off", autocomplete: "off" };
  const area = h("textarea", { "aria-label": "SQL", ...plain, ...attributes, oninput, onkeydown }, statement);
  oninput();

  function insert(text) {
    area.setRangeText(text, area.selectionStart, area.selectionEnd, "end");
    area.focus();
    oninput();
  }
  return { element: h("div.editor", h("div", copy, area)), text: () => area.value.trim(), insert };
}
