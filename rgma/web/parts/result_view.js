// A result or a subscription, as rows or as a chart.

import { fill, h } from "../lib/dom.js";
import { chart } from "./chart.js";
import { grid } from "./grid.js";
import { plotFrom, plotPicker, plotText } from "./plot_picker.js";

/** `choice` is `{ view, plot }`, as in the address. It is changed in place, and then `onChoice` is called. */
export function resultView(result, choice, onChoice) {
  const isLive = "follow" in result;
  const [rows, body] = [grid(result, { newestFirst: isLive }), h("div.result-body")];
  let plot = plotFrom(choice.plot, result.columns);
  let figure, picker; // Made when first wanted.

  function onPlot(picked) {
    [plot, choice.plot] = [picked, plotText(picked)];
    onChoice();
    update();
  }

  function tab(label, view) {
    function onclick() {
      choice.view = view;
      onChoice();
      arrange();
      update();
    }
    return h("button", { onclick }, label);
  }
  const tabs = [tab("Rows", null), tab("Chart", "chart")];
  const isChart = () => choice.view === "chart";

  function arrange() {
    tabs.forEach((button, at) => (button.ariaPressed = String(isChart() === (at === 1))));
    fill(
      body,
      isChart() ? [(picker ??= plotPicker(result.columns, plot, onPlot)), (figure ??= chart()).element] : rows.element,
    );
  }

  /** A chart reads every row, so it waits until they have all come. */
  async function update({ isLoading = false } = {}) {
    if (!isChart()) rows.update();
    else if (!isLoading) await figure.show(isLive ? result.snapshot() : result, plot);
  }

  arrange();
  return { tabs: h("span.tabs", tabs), body, update };
}
