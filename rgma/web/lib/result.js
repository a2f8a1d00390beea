// A query's result, read as it streams in.
//
// The reply's bytes are kept as they came. One pass counts the rows and cuts them into blocks, and a block
// is parsed only when it is looked at. So a million rows cost little more than their transfer.

import { exactRows } from "./cells.js";
import { get, lostConnection } from "./node.js";
import { giveWay } from "./pacing.js";

export const MOST_BYTES = 256 << 20;
const BLOCK_ROWS = 256;
const ROW_DEPTH = 2; // Inside the reply's object and its list of rows.
const [QUOTE, BACKSLASH, OPEN_LIST, CLOSE_LIST, OPEN_OBJECT, CLOSE_OBJECT] = new TextEncoder().encode('"\\[]{}');

/** Runs a statement that only reads. `query` has further parameters of /sql. */
export async function read(statement, signal, query = {}) {
  const result = new Result(await get("sql", { q: statement, ...query }, signal));
  await result.load(signal);
  return result;
}

export const hasRows = (response) => response.headers.has("Rgma-Missing");

export function gapsOf({ headers }) {
  // Headers arrive as Latin-1, and these hold UTF-8.
  const parsed = (name) => JSON.parse(decode([Uint8Array.from(headers.get(name), (c) => c.charCodeAt(0))]));
  return { missing: parsed("Rgma-Missing"), asOf: parsed("Rgma-As-Of") };
}

export class Result {
  columns = null;
  count = 0;
  isCut = false; // It was longer than MOST_BYTES.

  #response;
  #blocks = []; // Each is a list of byte arrays, as a block may straddle chunks.
  #open = [];
  #parsed = new Map();
  #state = { depth: 0, inText: false, skip: 0, inRows: false, rows: 0 };

  constructor(response) {
    this.#response = response;
    Object.assign(this, gapsOf(response));
  }

  /** Meanwhile `count` grows, and the rows so far can be read. */
  async load(signal) {
    const reader = this.#response.body.getReader();
    for (let size = 0; size <= MOST_BYTES;) {
      const { value, done } = await reader.read().catch(() => {
        signal?.throwIfAborted();
        throw lostConnection("The result broke off before its end. If the query failed, rgma.queries says why.");
      });
      if (done) return;
      size += value.length;
      this.#scan(value);
      if (this.count >= BLOCK_ROWS) await giveWay();
    }
    this.isCut = true;
    await reader.cancel();
  }

  /** Its cells, each null or exact text. */
  row(index) {
    const block = Math.floor(index / BLOCK_ROWS);
    if (!this.#parsed.has(block)) {
      if (this.#parsed.size > 16) this.#parsed.clear();
      this.#parsed.set(block, exactRows(this.#text(block)));
    }
    return this.#parsed.get(block)[index % BLOCK_ROWS];
  }

  /** All rows, by column name. */
  records() {
    const named = (row) => Object.fromEntries(this.columns.map(({ name }, at) => [name, row[at]]));
    return Array.from({ length: this.count }, (_, index) => named(this.row(index)));
  }

  /** All rows, a list at a time. Unless `exact`, numbers may be rounded, which is quicker. */
  *batches(exact) {
    for (let block = 0; block < this.#blocks.length; block++) {
      yield exact ? exactRows(this.#text(block)) : JSON.parse(`[${this.#text(block)}]`);
    }
  }

  #text = (block) => decode(this.#blocks[block]).replace(/^,/, "");

  #scan(bytes) {
    let { depth, inText, skip, inRows, rows } = this.#state;
    let [at, from] = [skip, 0];
    const take = (end) => [...this.#open.splice(0), bytes.subarray(from, (from = end))];
    for (; at < bytes.length; at++) {
      const byte = bytes[at];
      if (inText) {
        if (byte === QUOTE) inText = false;
        else if (byte === BACKSLASH) at++;
      } else if (byte === QUOTE) {
        inText = true;
      } else if (byte === OPEN_LIST || byte === OPEN_OBJECT) {
        if (++depth === ROW_DEPTH && this.columns && !this.#blocks.length) {
          take(at + 1);
          inRows = true;
        }
      } else if (byte === CLOSE_LIST || byte === CLOSE_OBJECT) {
        depth--;
        if (!this.columns) {
          if (depth < ROW_DEPTH) this.columns = JSON.parse(`${decode(take(at + 1))}}`).columns;
        } else if (inRows && depth === ROW_DEPTH) {
          if (++rows % BLOCK_ROWS === 0) this.#addBlock(take(at + 1), rows);
        } else if (inRows && depth < ROW_DEPTH) {
          this.#addBlock(take(at), rows);
          inRows = false;
        }
      }
    }
    this.#open.push(bytes.subarray(from));
    this.#state = { depth, inText, skip: at - bytes.length, inRows, rows };
  }

  #addBlock(pieces, rows) {
    this.#blocks.push(pieces);
    this.count = rows;
  }
}

function decode(pieces) {
  const decoder = new TextDecoder(); // A character may straddle two pieces.
  return pieces.map((piece) => decoder.decode(piece, { stream: true })).join("");
}
