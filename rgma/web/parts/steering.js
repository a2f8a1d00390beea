// The pointer, wheel and keys that zoom and move along a time line.

import { plotArea } from "./lane_painting.js";

const LEAST_DRAG_PX = 8;

/** `show(from, to)` gets the new range as shares of the one in view, so (0, 1) is no change. `band` marks a drag. */
export function steer(canvas, band, { show, showAll }) {
  let drag = null;
  const shareAt = (x) => {
    const { left, across } = plotArea(canvas.clientWidth);
    return (x - left) / across;
  };
  const zoom = (factor, about = 0.5) => show(about - about * factor, about + (1 - about) * factor);
  const move = (share) => show(share, 1 + share);
  const [closer, further, back, on] = [() => zoom(0.5), () => zoom(2), () => move(-0.2), () => move(0.2)];
  const keys = { w: closer, s: further, a: back, d: on, ArrowLeft: back, ArrowRight: on, Escape: showAll };

  const listeners = {
    pointerdown(event) {
      if (event.button) return;
      drag = { x: event.offsetX, moves: event.shiftKey || event.pointerType === "touch" };
      canvas.setPointerCapture(event.pointerId);
    },
    pointermove({ offsetX }) {
      if (drag?.moves) {
        move(shareAt(drag.x) - shareAt(offsetX));
        drag.x = offsetX;
      } else if (drag) {
        band.hidden = false;
        Object.assign(band.style, { left: `${Math.min(drag.x, offsetX)}px`, width: `${Math.abs(offsetX - drag.x)}px` });
      }
    },
    pointerup({ offsetX }) {
      if (!drag || drag.moves || Math.abs(offsetX - drag.x) < LEAST_DRAG_PX) return;
      show(shareAt(Math.min(drag.x, offsetX)), shareAt(Math.max(drag.x, offsetX)));
    },
    lostpointercapture() {
      [drag, band.hidden] = [null, true];
    },
    wheel(event) {
      const { deltaX, deltaY, offsetX } = event;
      if (event.ctrlKey || event.metaKey) zoom(2 ** (deltaY / 200), Math.max(shareAt(offsetX), 0));
      else if (Math.abs(deltaX) > Math.abs(deltaY)) move(shareAt(deltaX) - shareAt(0));
      else return;
      event.preventDefault();
    },
    keydown(event) {
      if (event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(keys, event.key)) return;
      event.preventDefault();
      keys[event.key]();
    },
  };
  for (const [name, listener] of Object.entries(listeners)) canvas.addEventListener(name, listener, { passive: false });
  return { closer, further };
}
