// Whether a subscription is live, and how many rows it has had.

import { h } from "../lib/dom.js";
import { counted, whole } from "../lib/format.js";

export function liveStatus({ trouble, received, count }, { hasEnded = false } = {}) {
  const [state, tone] = hasEnded ? ["stopped"] : trouble ? ["reconnecting", "warn"] : ["live", "good"];
  return [
    h("span.badge", { "data-tone": tone, title: trouble?.message }, state),
    ` ${counted(received, "row")}`,
    received > count && `, of which the newest ${whole(count)} are kept`,
  ];
}
