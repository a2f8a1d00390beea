// Writes SQL in which users' text stays text, and tells kinds of statement and type apart.

const literal = (value) => `'${String(value).replaceAll("'", "''")}'`;

/** sql`… WHERE gid = ${gid}` makes each value a literal. */
export function sql(parts, ...values) {
  return String.raw({ raw: parts }, ...values.map(literal));
}

export const identifier = (name) => `"${name.replaceAll('"', '""')}"`;

/** How SQL names a row of information_schema.tables. */
export function tableSql({ table_schema: vdb, table_name: name }) {
  return (vdb === "default" ? [name] : [vdb, name]).map(identifier).join(".");
}

/** How people and addresses name it. */
export const tableLabel = ({ table_schema: vdb, table_name: name }) => (vdb === "default" ? name : `${vdb}.${name}`);

export function isSubscription(statement) {
  return /^\s*subscribe\b/i.test(statement.replace(/--.*|\/\*[^]*?\*\//g, " "));
}

export const isNumeric = (type) =>
  /^(U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|BIGNUM|FLOAT|REAL|DOUBLE|DECIMAL\(.*\))$/.test(type);
export const isTime = (type) => /^(DATE|TIMESTAMP[\w ]*)$/.test(type);
export const isText = (type) => /^(VARCHAR|CHAR|TEXT)(\(\d+\))?$/.test(type);
