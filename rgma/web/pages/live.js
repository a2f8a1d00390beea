// A few charts, each fed by a subscription. The address holds their statements.

import { href } from "../lib/address.js";
import { fill, form, h } from "../lib/dom.js";
import { bytes } from "../lib/format.js";
import { throttled } from "../lib/pacing.js";
import { guessPlot } from "../lib/series.js";
import { isSubscription } from "../lib/sql.js";
import { Subscription } from "../lib/subscription.js";
import { chart } from "../parts/chart.js";
import { coloured, editor } from "../parts/editor.js";
import { liveStatus } from "../parts/live_status.js";
import { failure, gaps, note, warning } from "../parts/notices.js";

const MOST_CHARTS = 4; // Each takes one of the browser's six connections to the node.
const NOT_LIVE = "A live chart's statement starts with SUBSCRIBE.";
const DEFAULTS = [
  "SUBSCRIBE SELECT time, host, busy_percent FROM monitor.host_cpu",
  "SUBSCRIBE SELECT time, host, used_bytes FROM monitor.host_memory",
];

export function livePage({ params, signal }) {
  const statements = params.has("q") ? params.getAll("q").slice(0, MOST_CHARTS) : DEFAULTS;
  const source = editor("", {
    placeholder: "SUBSCRIBE SELECT time, host, load1 FROM history(monitor.host_load, INTERVAL 1 HOUR)",
  });
  const notices = h("div");
  function add() {
    if (isSubscription(source.text())) location.hash = href("live", { q: [...statements, source.text()] });
    else fill(notices, warning(NOT_LIVE));
  }
  const without = (at) => statements.length > 1 && href("live", { q: statements.toSpliced(at, 1) });
  const hint = h(
    "span.muted",
    "Select a time, a number and, for a line each, a name. With history(), the past comes first.",
  );
  return [
    h("h1.unseen", "Live charts"),
    h(
      "div.pair",
      statements.map((statement, at) => liveChart(statement, without(at), signal)),
    ),
    statements.length < MOST_CHARTS
      ? form(".statement", add, source.element, h("div.bar", h("button", "Add a chart"), hint), notices)
      : note(`A page has up to ${MOST_CHARTS} charts.`),
  ];
}

function liveChart(statement, addressWithout, signal) {
  const subscription = new Subscription(statement, { partial: true });
  const [title, status, notices, body] = [h("h2", "Chart"), h("span.status"), h("div"), h("div")];
  let [figure, hasEnded] = [null, false];

  const show = throttled(async () => {
    fill(status, liveStatus(subscription, { hasEnded }));
    if (!hasEnded) fill(notices, gaps(subscription));
    if (!subscription.columns) return;
    if (!figure) {
      const names = guessPlot(subscription.columns).y.map((at) => subscription.columns[at].name);
      figure = chart({ fromZero: true, unit: names.every((name) => name.endsWith("_bytes")) ? bytes : undefined });
      fill(title, names.join(", ") || "Chart");
      fill(body, figure.element);
    }
    await figure.show(subscription.snapshot());
  }, 250);

  function end(error) {
    hasEnded = true;
    if (!signal.aborted) fill(notices, failure(error));
    show();
  }
  if (isSubscription(statement)) subscription.follow(signal, show).catch(end);
  else fill(notices, warning(NOT_LIVE));

  const open = h("a.aside", { href: href("sql", { q: statement, view: "chart" }) }, "SQL");
  const remove = addressWithout && h("a.aside", { href: addressWithout }, "Remove");
  const head = h("div.card-head", title, status, open, remove);
  return h("section.card", head, notices, body, h("pre.caption", coloured(statement)));
}
