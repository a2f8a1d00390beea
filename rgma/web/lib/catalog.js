// The tables and columns that the caller may see.

import { read } from "./result.js";
import { sql, tableLabel } from "./sql.js";

const TABLES = `SELECT * FROM information_schema.tables
ORDER BY table_schema <> 'default', table_schema IN ('rgma', 'information_schema'), table_schema, table_name`;

export const isSystem = (table) => ["rgma", "information_schema"].includes(table.table_schema);

export const listTables = async (signal) => (await read(TABLES, signal)).records();

export const findTable = (tables, label) =>
  tables.find((table) => tableLabel(table).toLowerCase() === label?.toLowerCase());

export async function listColumns(table, signal) {
  const statement = sql`SELECT * FROM information_schema.columns
    WHERE table_schema = ${table.table_schema} AND table_name = ${table.table_name} ORDER BY ordinal_position`;
  return (await read(statement, signal)).records();
}
