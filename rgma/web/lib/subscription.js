// A SUBSCRIBE's newest rows. It resumes from its cursor after a break, so no row is lost or repeated.

import { exactRows } from "./cells.js";
import { get, lostConnection, refusal } from "./node.js";
import { giveWay, pause } from "./pacing.js";

export const MOST_ROWS = 50_000;
const SILENCE_SECONDS = 20; // Four heartbeats.
const ROWS_KEY = '"rows":[';

/** It has a Result's `columns`, `count`, `row`, `batches`, `missing` and `asOf`. */
export class Subscription {
  columns = null;
  missing = [];
  asOf = {};
  received = 0;
  trouble = null; // Why it is not live, while it tries to resume.

  #rows = [];
  #cursor = null;

  constructor(statement, query = {}) {
    this.query = { q: statement, ...query };
  }

  get count() {
    return this.#rows.length;
  }

  row = (index) => this.#rows[index];

  *batches() {
    yield this.#rows;
  }

  /** A copy that later rows leave alone. */
  snapshot() {
    const copy = Object.assign(new Subscription(), { columns: this.columns });
    copy.#rows = this.#rows.slice();
    return copy;
  }

  /** Ends only by throwing: when `signal` aborts, or on an error that trying again cannot mend. */
  async follow(signal, onChange) {
    for (let failures = 0; ;) {
      try {
        await this.#listen(signal, () => {
          [this.trouble, failures] = [null, 0];
          onChange();
        });
      } catch (error) {
        signal.throwIfAborted();
        if (!error.retry) throw error;
        this.trouble = error;
        onChange();
        failures++;
      }
      await pause(Math.min(failures / 2, 5), signal);
    }
  }

  /** Returns if the tab is hidden: a browser has only six connections to a node, for all its tabs. */
  async #listen(signal, onMessage) {
    const connection = new AbortController();
    let watchdog;
    try {
      const either = AbortSignal.any([signal, connection.signal]);
      const response = await get("sql", { ...this.query, cursor: this.#cursor }, either);
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      for (let pending = ""; !(document.hidden && this.#cursor); await giveWay()) {
        clearTimeout(watchdog);
        watchdog = setTimeout(() => connection.abort(), SILENCE_SECONDS * 1000);
        const { value } = await reader.read().catch(() => ({}));
        if (value === undefined) throw lostConnection("The connection was lost.");
        const lines = value.split("\n");
        lines[0] = pending + lines[0];
        pending = lines.pop();
        for (const line of lines) {
          this.#take(line);
          onMessage();
        }
      }
    } finally {
      clearTimeout(watchdog);
      connection.abort();
    }
  }

  #take(line) {
    const message = JSON.parse(line);
    if (message.error) throw refusal(message.error);
    this.columns = message.columns ?? this.columns;
    this.missing = message.missing ?? [];
    this.#cursor = message.cursor;
    if (!message.rows?.length) return;
    for (const row of exactRows(line, line.indexOf(ROWS_KEY) + ROWS_KEY.length)) this.#rows.push(row);
    this.received += message.rows.length;
    this.#rows.splice(0, this.#rows.length - MOST_ROWS);
  }
}
