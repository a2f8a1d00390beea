// Runs one statement, and shows its rows as they come.

import { href, remember } from "../lib/address.js";
import { listColumns, listTables } from "../lib/catalog.js";
import { fill, form, h } from "../lib/dom.js";
import { counted, duration } from "../lib/format.js";
import { get, post } from "../lib/node.js";
import { throttled } from "../lib/pacing.js";
import { MOST_BYTES, Result, hasRows } from "../lib/result.js";
import { identifier, isSubscription, tableSql } from "../lib/sql.js";
import { Subscription } from "../lib/subscription.js";
import { downloads } from "../parts/download.js";
import { coloured, editor } from "../parts/editor.js";
import { liveStatus } from "../parts/live_status.js";
import { failure, gaps, note, success, warning } from "../parts/notices.js";
import { resultView } from "../parts/result_view.js";
import { tableList } from "../parts/table_list.js";

const FLICKER_MS = 100; // A quicker result replaces the last with no step between.
const PROGRESS_MS = 200;
const EXAMPLES = [
  { q: "SELECT host, load1, cpus FROM monitor.host_load ORDER BY load1 / cpus DESC" },
  { q: "SELECT time, host, busy_percent FROM history(monitor.host_cpu, INTERVAL 1 HOUR)", view: "chart" },
  { q: "SUBSCRIBE SELECT time, host, used_bytes FROM monitor.host_memory" },
];

export function consolePage({ params, signal }) {
  const choice = { view: params.get("view"), plot: params.get("plot") };
  const source = editor(params.get("q") ?? "", { "data-focus": true, placeholder: "SELECT …" });
  const partial = h("input", { type: "checkbox", checked: params.has("partial") });
  const stop = h("button", { type: "button", disabled: true, onclick: () => running.abort() }, "Stop");
  const [status, notices, output] = [h("span.status", { role: "status" }), h("div"), h("div.output", examples())];
  let running = new AbortController();
  let query = {};
  let isStale = false; // The output is still the last statement's.

  /** Only the user's own Run may write. */
  async function run({ mayWrite }) {
    if (!source.text()) return;
    running.abort();
    const mine = (running = new AbortController());
    const ended = AbortSignal.any([signal, mine.signal]);
    if (mayWrite && source.text() !== query.q) choice.plot = null;
    query = { q: source.text(), partial: partial.checked };
    remember("sql", { ...query, ...choice }, { isStep: mayWrite });
    isStale = true;
    fill(notices);
    const waiting = setTimeout(() => mine === running && showWaiting(), FLICKER_MS);
    try {
      await (isSubscription(query.q) ? subscribe(ended) : execute(ended, mayWrite));
    } catch (error) {
      if (mine !== running) return;
      if (!isSubscription(query.q) || isStale) for (const element of [status, output]) fill(element);
      fill(notices, ended.aborted ? stopped(mayWrite) : explained(error));
    }
    clearTimeout(waiting);
    if (mine === running) stop.disabled = true;
  }

  function showWaiting() {
    stop.disabled = false;
    output.inert = isStale;
    if (isStale) fill(status, "Running…");
  }

  function stopped(mayWrite) {
    return (
      !isSubscription(query.q) && warning("Stopped.", mayWrite && " If this was a write, it may have been stored.")
    );
  }

  function present(result, actions) {
    output.inert = isStale = false;
    const view = resultView(result, choice, () => remember("sql", { ...query, ...choice }));
    fill(output, h("section.card.result", h("div.card-head", view.tabs, actions), view.body));
    return view;
  }

  async function execute(ended, mayWrite) {
    const began = performance.now();
    const took = () => duration(Math.round(performance.now() - began) / 1000);
    const response = await (mayWrite
      ? post("sql", { partial: query.partial }, query.q, ended)
      : get("sql", query, ended));
    if (!hasRows(response)) {
      fill(notices, success(outcome(await response.json())));
      fill(status, took());
      fill(output);
      return listAgain();
    }
    const result = new Result(response);
    let view = null;
    const shown = () => (view ??= present(result, downloads(query, notices, signal)));
    const progress = setInterval(() => {
      if (!result.count || ended.aborted) return;
      fill(status, `${counted(result.count, "row")} so far…`);
      shown().update({ isLoading: true });
    }, PROGRESS_MS);
    fill(notices, gaps(result));
    await result.load(ended).finally(() => clearInterval(progress));
    ended.throwIfAborted();
    const cut = `The page holds ${MOST_BYTES >> 20} MB, so these are only the first rows. A download has them all.`;
    fill(notices, gaps(result), result.isCut && warning(h("b", "Cut short. "), cut));
    await shown().update();
    if (!ended.aborted) fill(status, `${counted(result.count, "row")} in ${took()}`);
  }

  async function subscribe(ended) {
    const [subscription, mine] = [new Subscription(query.q, query), running];
    let [view, hasEnded] = [null, false];
    const show = throttled(async () => {
      if (mine !== running) return;
      fill(status, (subscription.columns || !hasEnded) && liveStatus(subscription, { hasEnded }));
      if (!hasEnded) fill(notices, gaps(subscription), subscription.trouble && warning(subscription.trouble.message));
      if (subscription.columns) await (view ??= present(subscription)).update();
    }, PROGRESS_MS);
    await subscription.follow(ended, show).finally(() => {
      hasEnded = true;
      show();
    });
  }

  const sidebar = h("aside.card.sidebar", { "aria-label": "Tables" });
  function listAgain() {
    const entry = (table) => schemaEntry(table, source.insert, signal);
    listTables(signal).then(
      (tables) => fill(sidebar, tableList(tables, entry)),
      (error) => fill(sidebar, note(error.message)),
    );
  }

  const controls = h(
    "div.bar",
    h("button.primary", { "aria-keyshortcuts": "Control+Enter" }, "Run", h("kbd", { "aria-hidden": "true" }, "Ctrl ↵")),
    stop,
    h("label", { title: "Answer from the nodes that reply, and name the rest" }, partial, "Allow missing nodes"),
    status,
  );
  listAgain();
  run({ mayWrite: false });
  const entry = form(".statement", () => run({ mayWrite: true }), source.element, controls);
  return h("div.split.console", h("div.work", entry, notices, output), sidebar);
}

function explained(error) {
  if (error.code !== "method_not_allowed") return failure(error);
  return warning(h("b", "Not run. "), "This statement changes data. Read it, and press Run if you mean it.");
}

function outcome({ inserted, deleted }) {
  if (inserted !== undefined) return `Inserted ${counted(inserted, "row")}.`;
  return deleted === undefined ? "Done." : `Deleted ${counted(deleted, "row")}.`;
}

function examples() {
  const link = (example) => h("a", { href: href("sql", example) }, coloured(example.q));
  return h("div.examples", h("h3", "Try one"), EXAMPLES.map(link));
}

/** A table that unfolds into its columns. Pressing a name puts it in the statement. */
function schemaEntry(table, insert, signal) {
  const names = h("div");
  const name = (text, inserted, type, title) =>
    h("button", { title, onclick: () => insert(inserted) }, text, h("small", type));
  const column = (c) => name(c.column_name, identifier(c.column_name), c.data_type, c.column_comment);
  function ontoggle() {
    listColumns(table, signal).then(
      (columns) => fill(names, name(table.table_name, tableSql(table), "table"), columns.map(column)),
      (error) => fill(names, note(error.message)),
    );
  }
  return h("details", { ontoggle }, h("summary", { title: table.table_comment }, table.table_name), names);
}
