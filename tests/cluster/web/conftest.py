import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "These tests need chromium on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    """A test fails if the page throws, breaks its policy, or asks for anything off this host."""
    context, faults = browser.new_context(viewport={"width": 1280, "height": 800}), []

    def logged(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    context.on("console", logged)
    context.on("weberror", lambda error: faults.append(error.error.stack))
    context.on("request", lambda request: "//127.0.0.1:" in request.url or faults.append(request.url))
    yield context.new_page()
    context.close()
    assert not faults
