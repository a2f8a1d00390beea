"""No endpoint is missing from the OpenAPI document or the manual. tests/cluster runs both against a node."""

import re
from pathlib import Path

from endpoints import DOCUMENTED, operations_for, routes

DOCS = Path(__file__).parents[2] / "docs"


def test_the_document_has_each_route_and_no_other(node):
    paths = node.request("GET", "/openapi.json", None, {"Authorization": None}).json()["paths"]
    listed = {(method.upper(), re.match("/([^/]*/?)", path)[1]) for path in paths for method in paths[path]}
    assert listed == routes()


def test_each_operation_has_a_curl_example():
    shown = set()
    for path, options in re.findall(
        r'"\$NODE(/[^"?]*)(.*)', (DOCS / "curl.md").read_text().replace("\\\n", "")
    ):
        has_body = re.search(r" (-d|--data|--json)", options) and "--get" not in options
        [method, *_] = [*re.findall(r"-X (\w+)", options), "POST" if has_body else "GET"]
        shown |= operations_for(method, path)
    assert shown == DOCUMENTED


def test_the_reference_lists_each_route():
    listed = re.findall(r"`([A-Z]+) /([^/`?]*/?)", (DOCS / "http.md").read_text())
    assert routes() <= set(listed)
