// Paints a time line's lanes and arrows on a canvas.

import { elapsedTicks } from "../lib/ticks.js";
import { MOST_DEPTH, laneKey } from "../lib/trace.js";
import { COLOURS, blank, faintly } from "./plotting.js";

export const AXIS_PX = 24;
const [ROW_PX, GAP_PX, RIGHT_PX] = [16, 5, 14];
const ALARM = "#e5322d";
const NEAR_PX = 3;

/** Gives each name a colour when it is first seen, which it then keeps. */
export function palette() {
  const colours = new Map();
  const next = () => COLOURS[colours.size] ?? `oklch(0.62 0.13 ${(colours.size * 137.5) % 360})`;
  return (name) => colours.get(name) ?? colours.set(name, next()).get(name);
}

/** Gives each lane its `top`, below the axis, and `height`. Unless `isNested`, inner calls cover outer ones. */
export function laidOut(lanes, isNested) {
  let bottom = 0;
  return lanes.map((lane) => {
    const rows = isNested ? Math.min(lane.depth + 1, MOST_DEPTH) : 1;
    const [top, height] = [bottom, rows * ROW_PX + (isNested ? GAP_PX : 1)];
    bottom += height;
    return { ...lane, rows, top, height };
  });
}

export function laneName({ rank, pid, thread }) {
  return (rank === null ? `Process ${pid}` : `Rank ${rank}`) + (thread ? ` · ${thread}` : "");
}

/** Where time runs across a canvas of this width. */
export function plotArea(width) {
  const left = width < 600 ? 76 : 170;
  return { left, across: Math.max(width - left - RIGHT_PX, 1) };
}

/** Gives a function that finds the `{ lane, slice }` or `{ message }` at a point. */
export function paintLanes(canvas, { lanes, scrolled, from, to, slices, open, arrows, colourOf }) {
  const { pen, width, height, ink } = blank(canvas);
  const { left, across } = plotArea(width);
  const x = (time) => left + ((time - from) / (to - from)) * across;
  const y = (lane, depth) => AXIS_PX + lane.top - scrolled + Math.min(depth, lane.rows - 1) * ROW_PX;
  const clamped = (time) => Math.min(Math.max(x(time), left - 1), left + across + 1);
  pen.textBaseline = "middle";

  const longest = Math.max(...elapsedTicks(from, to, across / 90).map(([, label]) => pen.measureText(label).width));
  for (const [time, label] of elapsedTicks(from, to, Math.max(across / Math.max(longest + 30, 90), 2))) {
    faintly(pen, 0.12, () => pen.fillRect(Math.round(x(time)), 4, 1, height));
    if (x(time) + longest < width) faintly(pen, 0.7, () => pen.fillText(label, x(time) + 4, AXIS_PX / 2));
  }

  clipped(pen, [0, AXIS_PX, left - 6, height], () => {
    for (const lane of lanes) {
      const [name, middle] = [laneName(lane), y(lane, 0) + ROW_PX / 2];
      pen.fillText(name, 14, middle);
      faintly(pen, 0.55, () => pen.fillText(lane.host ?? "", Math.max(22 + pen.measureText(name).width, 76), middle));
    }
  });

  const [boxes, lines] = [[], []];
  clipped(pen, [left, AXIS_PX, across + 1, height], () => {
    for (const lane of lanes) {
      pen.fillStyle = ink;
      const life = [clamped(lane.first), y(lane, 0), clamped(lane.last) - clamped(lane.first), ROW_PX - 1];
      faintly(pen, 0.09, () => pen.fillRect(...life));
      const own = [open, slices].flatMap((byLane) => byLane.get(laneKey(lane)) ?? []);
      const layer = (slice) => (isMark(slice) ? MOST_DEPTH : Number(slice.depth));
      for (const slice of own.sort((a, b) => layer(a) - layer(b))) {
        if (slice.to < from || slice.from > to) continue;
        const start = Math.round(clamped(slice.from));
        const box = {
          left: start,
          width: Math.max(Math.round(clamped(slice.to)) - start, 1),
          top: y(lane, Number(slice.depth)) + (1 - slice.below - slice.share) * (ROW_PX - 1),
          height: slice.share * (ROW_PX - 1),
        };
        if (isMark(slice)) paintMark(pen, slice, box, ink);
        else paintSlice(pen, slice, box, colourOf(slice.name));
        boxes.push({ ...box, lane, slice });
      }
    }
    pen.globalAlpha = arrows.length > 200 ? 0.45 : 0.85;
    for (const message of arrows) {
      const middle = (lane) => y(lane, lane.rows) + ROW_PX / 2;
      const start = [x(message.sent), middle(message.source)];
      const end = message.target ? [x(message.received), middle(message.target)] : [start[0] + 12, start[1] - 9];
      paintArrow(pen, start, end, message.received === null ? ALARM : ink, message.is_exact === "true");
      lines.push({ start, end, message });
    }
  });

  return (atX, atY) => {
    if (atX < left || atY < AXIS_PX) return undefined;
    const holds = (slack) => (box) =>
      atX >= box.left - slack && atX < box.left + box.width + slack && atY >= box.top && atY < box.top + box.height;
    const line = lines.findLast(({ start, end }) => distanceToLine([atX, atY], start, end) < NEAR_PX);
    const mark = boxes.findLast((box) => isMark(box.slice) && holds(NEAR_PX)(box));
    return line ?? mark ?? boxes.findLast(holds(0)) ?? boxes.findLast(holds(NEAR_PX));
  };
}

export const isMark = ({ kind }) => kind !== "exit" && kind !== "open";

function clipped(pen, rectangle, draw) {
  pen.save();
  pen.beginPath();
  pen.rect(...rectangle);
  pen.clip();
  draw();
  pen.restore();
}

function paintSlice(pen, slice, { left, top, width, height }, colour) {
  pen.fillStyle = colour;
  pen.fillRect(left, top, width > 4 && !slice.isMerged ? width - 0.5 : width, height);
  if (slice.kind === "open") {
    pen.fillStyle = "#ffffff38";
    for (let stripe = left; stripe < left + width - 4; stripe += 10) pen.fillRect(stripe, top, 4, height);
  }
  if (width < 28 || height < 11) return;
  const label = slice.kind === "open" && slice.peer !== null ? `${slice.name}, with rank ${slice.peer}` : slice.name;
  pen.fillStyle = "#0b0f16";
  clipped(pen, [left, top, width - 3, height], () => pen.fillText(label ?? "NULL", left + 4, top + height / 2 + 0.5));
}

function paintMark(pen, { kind, name }, { left, top }, ink) {
  pen.fillStyle = kind === "lost" || (kind !== "event" && ["abrupt", "damaged", "off"].includes(name)) ? ALARM : ink;
  pen.fill(new Path2D(`M${left - 4} ${top}h8l-4 7z`));
}

function paintArrow(pen, [x0, y0], [x1, y1], colour, isSure) {
  Object.assign(pen, { strokeStyle: colour, fillStyle: colour, lineWidth: 1 });
  pen.setLineDash(isSure ? [] : [3, 3]);
  pen.stroke(new Path2D(`M${x0} ${y0}L${x1} ${y1}`));
  const angle = Math.atan2(y1 - y0, x1 - x0);
  const barb = (turn) => `${x1 - 7 * Math.cos(angle + turn)} ${y1 - 7 * Math.sin(angle + turn)}`;
  pen.fill(new Path2D(`M${x1} ${y1}L${barb(0.4)}L${barb(-0.4)}z`));
}

function distanceToLine([x, y], [x0, y0], [x1, y1]) {
  const [dx, dy] = [x1 - x0, y1 - y0];
  const along = Math.min(Math.max(((x - x0) * dx + (y - y0) * dy) / (dx * dx + dy * dy || 1), 0), 1);
  return Math.hypot(x - x0 - along * dx, y - y0 - along * dy);
}
