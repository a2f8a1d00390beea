// The tables, and for one of them its columns, its first rows and where it is kept.

import { href } from "../lib/address.js";
import { findTable, isSystem, listColumns, listTables } from "../lib/catalog.js";
import { fill, h } from "../lib/dom.js";
import { isNumeric, sql, tableLabel, tableSql } from "../lib/sql.js";
import { grid } from "../parts/grid.js";
import { failure, warning } from "../parts/notices.js";
import { card, panel } from "../parts/panel.js";
import { LIMIT, table as listing } from "../parts/table.js";
import { tableList } from "../parts/table_list.js";

const KINDS = { "BASE TABLE": "table", "ON DEMAND": "on demand", VIEW: "view" };
const addressOf = (table) => href("tables", { name: tableLabel(table) });

export function tablesPage({ params, signal }) {
  const [sidebar, work] = [h("aside.card.sidebar", { "aria-label": "Tables" }), h("div.work")];

  async function load() {
    const tables = await listTables(signal);
    const name = params.get("name");
    const chosen = findTable(tables, name);
    const entry = (table) =>
      h("a", { href: addressOf(table), "aria-current": table === chosen && "page" }, table.table_name);
    fill(sidebar, tableList(tables, entry));
    const current = sidebar.querySelector("[aria-current]");
    sidebar.lastChild.scrollTop = current ? current.offsetTop - sidebar.clientHeight / 2 : 0;
    if (chosen) fill(work, details(chosen, await listColumns(chosen, signal), signal));
    else fill(work, name && warning(`There is no table ${name} that you may see.`), index(tables));
  }

  load().catch((error) => signal.aborted || fill(work, failure(error)));
  return h("div.split", work, sidebar);
}

function index(tables) {
  const columns = [
    { title: "Name", field: "table_name", show: (name, table) => h("a", { href: addressOf(table) }, name) },
    { title: "Kind", field: "table_type", show: (type) => KINDS[type] ?? type },
    { title: "Holds", field: "table_comment", kind: "prose" },
  ];
  const groups = [...Map.groupBy(tables, (table) => table.table_schema)];
  return [
    h("h1", "Tables"),
    h(
      "div.index",
      groups.map(([vdb, members]) => card(vdb, null, listing(members, columns))),
    ),
  ];
}

function details(table, columns, signal) {
  const label = tableLabel(table);
  const rows = `SELECT * FROM ${tableSql(table)} LIMIT 100`;
  const isStored = table.table_type !== "VIEW" && !isSystem(table);
  const facts = [
    KINDS[table.table_type] ?? table.table_type,
    isStored && `history: ${table.history ?? "for ever"}`,
    table.latest && `latest: ${table.latest}`,
  ];
  const role = (column) => [column.key_position && "key", column.column_name === table.time_column && "time"];
  const tags = (words) => words.filter(Boolean).map((word) => h("span.tag", word));
  return [
    h(
      "div.heading",
      h("h1", label),
      tags(facts),
      h(
        "span.actions",
        h("a.button", { href: href("sql", { q: rows }) }, "Query"),
        isStored && h("a.button", { href: href("sql", watching(table, columns)) }, "Watch"),
        isStored && h("a.button", { href: href("publish", { table: label }) }, "Publish"),
      ),
    ),
    table.table_comment && h("p.lead", table.table_comment),
    card(
      "Columns",
      null,
      listing(columns, [
        { title: "Name", field: "column_name", kind: "code", show: (name, column) => [name, tags(role(column))] },
        {
          title: "Type",
          field: "data_type",
          kind: "code",
          show: (type, c) => type + (c.is_nullable === "NO" ? " NOT NULL" : ""),
        },
        { title: "Meaning", field: "column_comment", kind: "prose" },
      ]),
    ),
    panel({
      title: "Up to 100 rows",
      statement: rows,
      draw: (result) => grid(result).element,
      empty: "No rows.",
      signal,
    }),
    isStored && holdings(label, signal),
  ];
}

/** The console's address for the table's new rows, with a time to draw them against. */
function watching(table, columns) {
  const hasNumbers = columns.some((column) => isNumeric(column.data_type));
  const listed = table.time_column ? "*" : "RgmaTimestamp, *";
  return { q: `SUBSCRIBE SELECT ${listed} FROM ${tableSql(table)}`, view: hasNumbers && "chart" };
}

function holdings(label, signal) {
  const columns = [
    { title: "Node", field: "node" },
    { title: "Kind", field: "kind" },
    { title: "Its rows satisfy", field: "predicate", kind: "code" },
  ];
  const statement = sql`SELECT * FROM rgma.holdings WHERE table_name = ${label} ORDER BY node` + LIMIT;
  const draw = (result) => listing(result.records(), columns);
  return panel({ title: "Where its rows are", statement, draw, empty: "At no node that you may know of.", signal });
}
