// The tables, by VDB, with a box that narrows them.

import { fill, h } from "../lib/dom.js";
import { tableLabel } from "../lib/sql.js";
import { note } from "./notices.js";

/** `entry(table)` gives each one's element. */
export function tableList(tables, entry) {
  const list = h("div.scrolls");
  const box = h("input", { type: "search", placeholder: "Find a table", "aria-label": "Find a table", oninput });

  function oninput() {
    const wanted = box.value.trim().toLowerCase();
    const found = tables.filter((table) =>
      `${tableLabel(table)} ${table.table_comment ?? ""}`.toLowerCase().includes(wanted),
    );
    const groups = [...Map.groupBy(found, (table) => table.table_schema)];
    fill(
      list,
      groups.map(([vdb, members]) => h("div", h("h3", vdb), members.map(entry))),
      !found.length && note("None."),
    );
  }
  oninput();
  return [box, list];
}
