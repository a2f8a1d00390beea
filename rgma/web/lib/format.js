// Figures rounded for a glance. Results' cells never come this way.

import { isTime } from "./sql.js";

const THREE_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const rounded = (value) => THREE_DIGITS.format(value);
export const whole = (value) => BigInt(value).toLocaleString("en");
export const counted = (count, noun) => `${whole(count)} ${noun}${String(count) === "1" ? "" : "s"}`;
export const percent = (share) => `${Math.round(share * 100)}%`;
export const toTheSecond = (time) => time.slice(0, 19).replace("T", " ");

export function bytes(value) {
  const units = ["B", "kB", "MB", "GB", "TB", "PB"];
  const power = Math.min(Math.max(Math.floor(Math.log10(Math.abs(value)) / 3), 0), units.length - 1);
  return `${rounded(value / 1000 ** power)} ${units[power]}`;
}

export function duration(seconds) {
  if (seconds < 1) return `${rounded(seconds * 1000)} ms`;
  if (seconds < 60) return `${rounded(seconds)} s`;
  const [minutes, hours, days] = [60, 3600, 86_400].map((unit) => Math.floor(seconds / unit));
  if (!hours) return `${minutes} min ${Math.floor(seconds % 60)} s`;
  return days ? `${days} d ${hours % 24} h` : `${hours} h ${minutes % 60} min`;
}

/** A cell in full. A time gets a space for its T, and keeps every digit. */
export const cellText = (cell, type) => (cell === null ? "NULL" : isTime(type) ? cell.replace("T", " ") : cell);

export function nanoseconds(count) {
  return count < 1e3 ? `${count} ns` : count < 1e6 ? `${rounded(count / 1e3)} µs` : duration(count / 1e9);
}
