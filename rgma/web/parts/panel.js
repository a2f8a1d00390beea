// A card that shows one query's result, and keeps it current.

import { href } from "../lib/address.js";
import { fill, h } from "../lib/dom.js";
import { pause } from "../lib/pacing.js";
import { read } from "../lib/result.js";
import { failure, gaps, note } from "./notices.js";

export const PATIENCE_SECONDS = 30;

export function card(title, actions, ...body) {
  return h("section.card", h("div.card-head", h("h2", title), actions), body);
}

/** How long to wait after work that `began` then, so that an open tab cannot keep a node busy. */
export const restSeconds = (began) => (3 * (performance.now() - began)) / 1000;

export const rest = (seconds, began, signal) => pause(Math.max(seconds, restSeconds(began)), signal);

/**
 * `draw(result)` gives the body, unless there are no rows. The query runs again after `every` seconds. With `version`,
 * it does so only if that function's value has changed.
 */
export function panel({ title, statement, draw, empty = "None.", every, version = Symbol, signal }) {
  let drawnVersion = null;
  const [notices, body] = [h("div"), h("div", note("Loading…"))];
  const link = h("a.aside", { href: href("sql", { q: statement }), "aria-label": `${title} as SQL` }, "SQL");

  async function refresh() {
    try {
      const wanted = version();
      if (wanted === drawnVersion) return;
      const result = await read(statement, signal, { partial: true, timeout: PATIENCE_SECONDS });
      fill(notices, gaps(result));
      refill(body, result.count ? await draw(result) : note(empty));
      if (!result.missing.length) drawnVersion = wanted;
    } catch (error) {
      if (signal.aborted) return;
      const isBarred = ["forbidden", "unknown_table"].includes(error.code);
      fill(notices, isBarred ? note(error.message) : failure(error));
      fill(body);
    }
  }

  (async () => {
    do {
      const began = performance.now();
      await refresh();
      if (every) await rest(every, began, signal);
    } while (every && !signal.aborted);
  })();
  return card(title, link, notices, body);
}

/** Like `fill`, but the reader keeps their selection, focus and scrolling. */
function refill(body, content) {
  if (content === body.firstChild) return;
  const next = h("div", content);
  const isSelected = !getSelection().isCollapsed && body.contains(getSelection().anchorNode);
  if (isSelected || (next.isEqualNode(body) && !next.querySelector("canvas"))) return;
  const all = (selector) => [...body.querySelectorAll(selector)];
  const focused = all("a, [tabindex]").indexOf(document.activeElement);
  const scrolled = all(".scrolls").map((box) => [box.scrollLeft, box.scrollTop]);
  fill(body, [...next.childNodes]);
  all(".scrolls").forEach((box, at) => box.scrollTo(...(scrolled[at] ?? [0, 0])));
  all("a, [tabindex]")[focused]?.focus({ preventScroll: true });
}
