"""The web page's files, over plain HTTP. tests/cluster/web/ has the page in a browser."""

import re
from pathlib import Path
from urllib.parse import urljoin

import rgma

ANONYMOUS = {"Authorization": None}
FOLDER = Path(rgma.__file__).with_name("web")
TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml", "": "text/html"}


def test_the_page_reaches_each_of_its_files_without_a_token_and_needs_no_others(node):
    due, seen = {"/"}, set()
    while due:
        seen.add(path := due.pop())
        reply = node.request("GET", path, headers=ANONYMOUS)
        assert (reply.status, reply.headers.get_content_type()) == (200, TYPES[Path(path).suffix]), path
        named = re.findall(r'(?:src=|href=|\bfrom )"([^"#]+)"', reply.body.decode())
        due |= {urljoin(path, name) for name in named} - seen
    files = {f"/web/{file.relative_to(FOLDER)}" for file in FOLDER.rglob("*.*")}
    assert seen == files - {"/web/index.html"} | {"/"}


def test_the_policy_allows_only_the_nodes_own_files(node):
    headers = node.request("GET", "/", headers=ANONYMOUS).headers
    policy = dict(part.split(" ", 1) for part in headers["Content-Security-Policy"].split("; "))
    assert policy.pop("require-trusted-types-for") == "'script'"
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    assert set(policy.values()) == {"'none'", "'self'"}
    assert "Set-Cookie" not in headers


def test_an_unchanged_file_is_not_sent_again(node):
    tag = node.request("GET", "/web/main.js").headers["ETag"]
    assert node.request("GET", "/web/main.js", headers={"If-None-Match": tag}).status == 304
    assert node.request("GET", "/web/pages.js", headers={"If-None-Match": tag}).status == 200


def test_nothing_else_is_open_to_all(node):
    for path in ("/web/", "/web/lib", "/web/../__init__.py", "/web/%2e%2e/py.typed", "/web/%00"):
        assert node.request("GET", path, headers=ANONYMOUS).error["code"] == "not_found", path
    assert node.request("POST", "/", "SELECT 1", ANONYMOUS).status == 405
