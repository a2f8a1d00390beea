// What went wrong, and what a result lacks.

import { h } from "../lib/dom.js";
import { toTheSecond } from "../lib/format.js";

const MOST_NAMES = 12;

export const note = (...text) => h("p.note", text);
export const success = (...text) => h("p.notice.good", { role: "status" }, text);
export const warning = (...text) => h("p.notice.warn", { role: "status" }, text);

export function failure(error) {
  if (typeof error.code !== "string") reportError(error); // A fault of the page's own.
  return h("p.notice.bad", { role: "alert" }, error.message);
}

/** The nodes that a result lacks, and those whose rows are only known up to some time. */
export function gaps({ missing, asOf }) {
  const stale = Object.entries(asOf).map(([node, time]) => `${node} as of ${toTheSecond(time)} UTC`);
  return [
    missing.length > 0 && warning(h("b", "Incomplete. "), `Rows are missing from ${listed(missing)}.`),
    stale.length > 0 && warning(h("b", "Not current. "), `This has ${listed(stale)}.`),
  ];
}

function listed(names) {
  const others = names.length - MOST_NAMES;
  return names.slice(0, MOST_NAMES).join(", ") + (others > 0 ? ` and ${others} more` : "");
}
