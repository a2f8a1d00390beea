"""Scraping exporters that answer well, badly and not at all."""

import socket
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from harness import NodeProcess
from observing import eventually

PAGES = {
    "/good": b'# TYPE jobs counter\njobs{z="1",a="x\\"\\n"} 1e+06\nold NaN 1441205977284\n',
    "/bad": b"fine 1\n<html>\n",
}


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path in PAGES else 302)
        self.send_header("Location", "/good")
        self.end_headers()
        self.wfile.write(PAGES.get(self.path, b""))

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def scraper(tmp_path_factory):
    with ExitStack() as stack:
        pages = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Pages))
        threading.Thread(target=pages.serve_forever, args=[0.05]).start()
        stack.callback(pages.shutdown)
        silent = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        addresses = {name: f"{pages.server_port}/{name}" for name in ["good", "bad", "moved"]}
        addresses["silent"] = silent.getsockname()[1]
        listed = ", ".join(f'{name} = "http://127.0.0.1:{rest}"' for name, rest in addresses.items())
        config = f"[services.monitor]\nsensor_seconds = 2\nexporters = {{ {listed} }}"
        yield stack.enter_context(NodeProcess(tmp_path_factory.mktemp("scraper") / "data", config=config))


def test_a_failing_exporter_says_why_and_harms_no_other(scraper):
    ups = "SELECT exporter, value, error FROM history(monitor.metrics) WHERE metric = 'up'"
    eventually(lambda: scraper.rows(ups))
    found = {exporter: (value, error) for exporter, value, error in scraper.rows(ups)}
    assert found["good"] == (1, None)
    for exporter, cause in [
        ("bad", "Line 2 is not"),
        ("moved", "answered 302"),
        ("silent", "took over 1.6 s"),
    ]:
        assert found[exporter][0] == 0 and cause in found[exporter][1]
    assert scraper.rows("SELECT metric FROM monitor.metrics WHERE exporter = 'bad'") == [["up"]]


def test_samples_keep_their_names_labels_and_times(scraper):
    columns = "metric, labels->>'a', value, type, year(time) = 2015"
    assert scraper.rows(f"SELECT {columns} FROM monitor.metrics WHERE exporter = 'good' ORDER BY 1") == [
        ["jobs", 'x"\n', 1e6, "counter", False],
        ["old", None, "NaN", "untyped", True],
        ["up", None, 1, "gauge", False],
    ]
