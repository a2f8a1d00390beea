// What a job's trace shows: its time line, findings and communication matrix.

import { currentAddress, remember } from "../lib/address.js";
import { fill, h } from "../lib/dom.js";
import { read } from "../lib/result.js";
import { lanesSql, outline } from "../lib/trace.js";
import { matrix, matrixSql } from "../parts/matrix.js";
import { failure, gaps } from "../parts/notices.js";
import { PATIENCE_SECONDS, panel, rest } from "../parts/panel.js";
import { LIMIT, table } from "../parts/table.js";
import { timeline } from "../parts/timeline.js";

const [LIVE_SECONDS, ENDED_SECONDS] = [1, 30];
const TONES = { hang: "bad", killed: "bad", blocked: "warn", incomplete: "warn" };

/** It is empty until the job has events. */
export function trace({ gid, owner, where, signal }) {
  const [element, notices, analyses] = [h("div.work"), h("div"), h("div.pair")];
  const onZoom = (zoom) => remember("job", { gid, owner, from: zoom?.[0].toString(), to: zoom?.[1].toString() });
  const line = timeline({ where, zoom: zoomInAddress(), onZoom, signal });
  let [shown, turn] = [null, 0];

  async function refresh() {
    const result = await read(lanesSql(where), signal, { partial: true, timeout: PATIENCE_SECONDS });
    if (!shown) fill(element, gaps(result));
    fill(notices);
    if (!result.count) return;
    const next = outline(result.records());
    if (!next.isRunning && next.events === shown?.events) return;
    if (!shown) fill(element, notices, line.element, analyses);
    [shown, turn] = [next, turn + 1];
    await line.update(next);
    // These read the whole trace, and so wait until the time line is drawn.
    if (!analyses.firstChild) fill(analyses, findings(), communication());
  }

  function findings() {
    function show(rank) {
      line.reveal(rank);
      line.element.scrollIntoView({ block: "nearest" });
    }
    const rankButton = (rank) => h("button.quiet", { onclick: () => show(rank) }, rank);
    const columns = [
      { title: "Kind", field: "kind", show: (kind) => h("span.badge", { "data-tone": TONES[kind] }, kind) },
      { title: "Finding", field: "finding", kind: "prose" },
      { title: "Rank", field: "rank", kind: "number", show: rankButton },
    ];
    return panel({
      title: "Findings",
      statement: `SELECT kind, finding, rank FROM monitor.trace_findings WHERE ${where} ORDER BY place${LIMIT}`,
      draw: (result) => table(result.records(), columns),
      empty: "No hang, late sender or imbalance was found.",
      every: 2 * LIVE_SECONDS,
      version: () => turn,
      signal,
    });
  }

  function communication() {
    return panel({
      title: "Communication matrix",
      statement: matrixSql(where),
      draw: matrix(),
      empty: "No messages.",
      every: 2 * LIVE_SECONDS,
      version: () => shown.events,
      signal,
    });
  }

  (async () => {
    while (!signal.aborted) {
      const began = performance.now();
      await refresh().catch((error) => {
        if (!signal.aborted && error.code !== "forbidden") fill(shown ? notices : element, failure(error));
      });
      await rest(shown?.isRunning === false ? ENDED_SECONDS : LIVE_SECONDS, began, signal);
    }
  })();
  return element;
}

function zoomInAddress() {
  const ends = ["from", "to"].map((name) => currentAddress().params.get(name));
  if (!ends.every((text) => /^[1-8]?\d{1,18}$/.test(text))) return null;
  const [from, to] = ends.map(BigInt);
  return from < to ? [from, to] : null;
}
