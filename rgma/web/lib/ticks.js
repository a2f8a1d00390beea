// Round places along an axis, and their labels. Each function gives pairs of value and label.

const [SECOND, MINUTE, HOUR, DAY] = [1e3, 6e4, 36e5, 864e5];
const TIME_STEPS = [
  ...[SECOND, MINUTE].flatMap((unit) => [1, 2, 5, 10, 15, 30].map((count) => count * unit)),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR),
];

/** The least of 1, 2 or 5 times a power of ten that is at least `size`. */
export function roundStep(size) {
  const power = 10 ** Math.floor(Math.log10(size));
  return [1, 2, 5, 10].find((factor) => factor * power >= size) * power;
}

function multiples(step, low, high) {
  const first = Math.ceil(low / step - 1e-9);
  const length = Math.min(Math.floor(high / step + 1e-9) - first + 1, 50);
  return Array.from({ length }, (_, at) => (first + at) * step + 0);
}

export function numberTicks(low, high, step) {
  const size = Math.max(Math.abs(low), Math.abs(high));
  const digits = Math.min(Math.max(Math.ceil(Math.log10(size / step)) + 1, 1), 17) || 1;
  const notation = size >= 1e15 || size < 1e-4 ? "scientific" : size >= 1e4 && digits < 5 ? "compact" : "standard";
  const { format } = new Intl.NumberFormat("en", { notation, maximumSignificantDigits: digits });
  return multiples(step, low, high).map((value) => [value, value ? format(value) : "0"]);
}

/** Of milliseconds since 1970, in UTC. */
export function timeTicks(low, high, count) {
  const size = Math.max((high - low) / count, 1);
  const step =
    size < SECOND ? roundStep(size) : (TIME_STEPS.find((step) => step >= size) ?? roundStep(size / DAY) * DAY);
  const end = step < SECOND ? 12 : step < MINUTE ? 8 : 5;
  return multiples(step, low, high).map((value) => {
    const [day, time] = new Date(value).toJSON()?.split("T") ?? [];
    return [value, (value % DAY ? time?.slice(0, end) : day) ?? ""];
  });
}

/** Of nanoseconds, in the unit that suits the largest, with the digits that tell them apart. */
export function elapsedTicks(low, high, count) {
  const step = roundStep(Math.max((high - low) / count, 1));
  const power = Math.min(Math.floor(Math.log10(Math.max(high, 1)) / 3), 3);
  const digits = Math.max(3 * power - Math.floor(Math.log10(step) + 1e-9), 0);
  const label = (value) => `${(value / 1000 ** power).toFixed(digits)} ${["ns", "µs", "ms", "s"][power]}`;
  return multiples(step, low, high).map((value) => [value, label(value)]);
}
