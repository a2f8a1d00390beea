// Rows of JSON as cells of text. JSON.parse would round 9007199254740993, and drop a DECIMAL's zeros.

/** Reads `[…],[…]` from `start` to the end of its list. A cell is null, or its value's exact text. */
export function exactRows(text, start = 0) {
  const rows = [];
  let depth = 0;
  let cellStart;
  const endCell = (end) => rows.at(-1).push(cell(text.slice(cellStart, end).trim()));
  for (let at = start; at < text.length && depth >= 0; at++) {
    const character = text[at];
    if (character === '"') {
      for (at++; at < text.length && text[at] !== '"'; at++) if (text[at] === "\\") at++;
    } else if (character === "[" || character === "{") {
      if (depth++ > 0) continue;
      rows.push([]);
      cellStart = at + 1;
    } else if (character === "]" || character === "}") {
      if (--depth === 0) endCell(at);
    } else if (character === "," && depth === 1) {
      endCell(at);
      cellStart = at + 1;
    }
  }
  return rows;
}

const cell = (json) => (json === "null" ? null : json[0] === '"' ? JSON.parse(json) : json);
