// Turns a result's columns into the points of a chart.

import { giveWay } from "./pacing.js";
import { isNumeric, isText, isTime } from "./sql.js";

export const MOST_SERIES = 10;
export const MOST_BARS = 100;

/**
 * A plot is `{ kind, x, y, by }`. The kind is line, points or bars. The rest are positions of columns:
 * `y` is a list, `by` splits the rows into series, and -1 is the row's number for `x` and nothing for `by`.
 */
export function guessPlot(columns) {
  const where = (test) => columns.flatMap(({ type }, at) => (test(type) ? [at] : []));
  const [numbers, [time], [text = -1]] = [where(isNumeric), where(isTime), where(isText)];
  if (time !== undefined) return { kind: "line", x: time, y: numbers.slice(0, text < 0 ? 4 : 1), by: text };
  if (text >= 0) return { kind: "bars", x: text, y: numbers.slice(0, 1), by: -1 };
  const x = numbers.length > 1 ? numbers.shift() : -1;
  return { kind: "line", x, y: numbers.slice(0, 4), by: -1 };
}

/** Each series has `xs`, `ys` and the `rows` that they came from. `labels` names the xs, unless they are a scale. */
export async function seriesOf(result, { kind, x, y, by }) {
  const { columns } = result;
  const xType = columns[x]?.type ?? "BIGINT";
  const isScale = kind !== "bars" && (isNumeric(xType) || isTime(xType));
  const [groups, labels] = [new Map(), new Map()];
  const mostGroups = Math.max(1, Math.floor(MOST_SERIES / y.length));
  const left = { series: false, labels: false };

  function placeOf(cell) {
    if (isScale) return cell === null ? NaN : isTime(xType) ? milliseconds(cell) : Number(cell);
    if (!labels.has(cell) && labels.size < MOST_BARS) labels.set(cell, labels.size);
    left.labels ||= !labels.has(cell);
    return labels.get(cell);
  }

  function groupOf(key) {
    if (!groups.has(key) && groups.size < mostGroups) {
      const name = (at) => [by >= 0 && (key ?? "NULL"), (by < 0 || y.length > 1) && columns[at].name];
      const series = (at) => ({
        name: name(at)
          .filter((part) => part !== false)
          .join(" · "),
        column: at,
        xs: [],
        ys: [],
        rows: [],
      });
      groups.set(key, y.map(series));
    }
    left.series ||= !groups.has(key);
    return groups.get(key) ?? [];
  }

  // Cells that become names must be exact: two long ids may round to one number.
  const mustBeExact = [by, isScale ? -1 : x].some((at) => at >= 0 && !isText(columns[at].type));
  let index = 0;
  for (const batch of result.batches(mustBeExact)) {
    for (const row of batch) {
      const place = placeOf(x < 0 ? index + 1 : row[x]);
      for (const series of groupOf(row[by])) {
        const value = Number(row[series.column] ?? NaN);
        if (!Number.isFinite(place) || !Number.isFinite(value)) continue;
        series.xs.push(place);
        series.ys.push(value);
        series.rows.push(index);
      }
      index++;
    }
    await giveWay();
  }
  const series = [...groups.values()].flat().filter(({ xs }) => xs.length);
  if (by >= 0) series.sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
  return { series, labels: isScale ? null : [...labels.keys()], isTime: isScale && isTime(xType), left };
}

function milliseconds(time) {
  const [seconds, fraction = "0"] = time.replace("Z", "").split(".");
  return Date.parse(seconds.includes("T") ? `${seconds}Z` : seconds) + Number(`0.${fraction}`) * 1000;
}
