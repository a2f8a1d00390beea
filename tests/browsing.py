"""What a user does on the web page."""

from urllib.parse import urlencode

from playwright.sync_api import expect

MARKUP = '<img src=x onerror="alert(1)"> \'], [" \\ é😀'


def visit(page, node, path="", token=None, **params):
    """Opens an address, and signs in unless this tab has."""
    is_new = not page.url.startswith(node.url)
    page.goto(f"{node.url}/#/{path}?{urlencode(params, doseq=True)}")
    if is_new:
        sign_in(page, token or node.token)
        expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def sign_in(page, token):
    expect(page.get_by_label("Token")).to_be_focused()
    page.keyboard.insert_text(token)
    page.keyboard.press("Enter")


def run(page, statement):
    page.get_by_role("textbox", name="SQL").fill(statement)
    page.keyboard.press("Control+Enter")


def card(page, title):
    return page.locator("section").filter(has=page.get_by_role("heading", name=title))


def cells(page):
    return page.locator(".grid td")


def pointed_at(chart, key="ArrowLeft"):
    """The tip of a chart's last point, or with ArrowRight its first."""
    expect(chart.locator(".legend span").first).to_be_visible()
    chart.locator("canvas").press(key)
    return chart.locator(".tip")
