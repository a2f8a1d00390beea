"""The web page's console in Chromium, against the same browser fetching /sql and parsing its JSON."""

import shutil
from statistics import median

from loadtests.checks import BenchError, expect
from loadtests.lab import Lab
from loadtests.measures.reads import merged
from loadtests.systems.node import Node

# Each gives milliseconds, and how many rows came.
_CONSOLE = """async (statement) => {
  const [area, status] = ["textarea", ".status"].map((selector) => document.querySelector(selector));
  area.value = statement;
  const began = performance.now();
  await new Promise((resolve) => {
    const check = () => (status.textContent.includes(" in ") || !status.textContent) && resolve();
    new MutationObserver(check).observe(status, { childList: true });
    area.form.requestSubmit();
  });
  document.querySelector(".grid td").getBoundingClientRect();  // Counts the layout.
  return [performance.now() - began, parseInt(status.textContent.replaceAll(",", ""))];
}"""
_FETCH = """async (body) => {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("rgma.token")}` };
  const began = performance.now();
  const { rows } = await (await fetch("sql", { method: "POST", body, headers })).json();
  return [performance.now() - began, rows.length];
}"""


def console_one(lab: Lab, system: type[Node]) -> float:
    return _median_time(lab, system, _CONSOLE, 1)


def fetch_one(lab: Lab, system: type[Node]) -> float:
    return _median_time(lab, system, _FETCH, 1)


def console_million(lab: Lab, system: type[Node]) -> float:
    return _median_time(lab, system, _CONSOLE, 1_000_000)


def fetch_million(lab: Lab, system: type[Node]) -> float:
    return _median_time(lab, system, _FETCH, 1_000_000)


def _median_time(lab: Lab, system: type[Node], script: str, rows: int) -> float:
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium")):
        raise BenchError("The web rows need chromium on PATH.")
    db = merged(lab, system)
    statement, times = f"SELECT * FROM {db.history} LIMIT {rows}", []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program, args=["--disable-gpu"]).new_page()
        page.goto(f"{db.url}/#/sql")
        page.get_by_label("Token").fill(db.token)
        page.keyboard.press("Enter")
        page.locator("summary").first.wait_for()
        for _ in range(1 + lab.trials * (20 if rows == 1 else 1)):
            page.wait_for_timeout(50)  # Or the last result's painting would be counted to this one.
            milliseconds, found = page.evaluate(script, statement)
            expect(statement, found, min(rows, lab.workload.rows))
            times.append(milliseconds / 1000)
    return median(times[1:])
