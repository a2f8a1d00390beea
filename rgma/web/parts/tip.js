// A box of exact values beside the pointer.

import { fill, h } from "../lib/dom.js";

const AWAY_PX = 14;

/** `show(pairs, event)` lists labels and values, less those with no value. With no pairs, it hides. */
export function floatingTip() {
  const element = h("div.tip.floating", { role: "status", hidden: true });

  function show(pairs, { clientX, clientY } = {}) {
    element.hidden = !pairs;
    if (!pairs) return;
    const line = ([label, value]) => value && h("div", h("span", label), value);
    fill(element, pairs.map(line));
    const beside = (at, size, room) => Math.max(at + AWAY_PX + size > room ? at - AWAY_PX - size : at + AWAY_PX, 0);
    element.style.left = `${beside(clientX, element.offsetWidth, innerWidth)}px`;
    element.style.top = `${beside(clientY, element.offsetHeight, innerHeight)}px`;
  }
  return { element, show };
}
