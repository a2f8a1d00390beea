// Waiting, and sharing the tab's one thread.

const TURN_MS = 25;
let turnBegan = 0;

/** Call it often in long work: now and then, it lets the browser paint and take input. */
export async function giveWay() {
  if (performance.now() - turnBegan < TURN_MS) return;
  const { port1, port2 } = new MessageChannel(); // A timer would take a second in a hidden tab.
  await new Promise((resolve) => {
    port1.onmessage = resolve;
    port2.postMessage(null);
  });
  port1.close();
  turnBegan = performance.now();
}

/** Waits, and then waits on until the tab is in view. It ends early if `signal` aborts. */
export async function pause(seconds, signal) {
  await firstOf([AbortSignal.timeout(seconds * 1000), "abort"], signal);
  while (document.hidden && !signal.aborted) await firstOf([document, "visibilitychange"], signal);
}

async function firstOf([target, event], signal) {
  if (signal.aborted) return;
  const listening = new AbortController();
  await new Promise((resolve) => {
    target.addEventListener(event, resolve, { signal: listening.signal });
    signal.addEventListener("abort", resolve, { signal: listening.signal });
  });
  listening.abort();
}

/** Merges calls of `work`, so that it runs once at a time and at most once in `ms`. The last call counts. */
export function throttled(work, ms) {
  let [isBusy, isDue] = [false, false];
  return async () => {
    isDue = true;
    if (isBusy) return;
    isBusy = true;
    try {
      while (isDue) {
        isDue = false;
        await work();
        await new Promise((resolve) => setTimeout(resolve, ms));
      }
    } finally {
      isBusy = false;
    }
  };
}
