"""Reading the inspector's page."""

import json
import re

from playwright.sync_api import expect

BAD, WARNING = re.compile(r"\bbad\b"), re.compile(r"\bwarning\b")


def row(page, number):
    return page.locator(f"nav button[data-key='{number}']")


def shows(page, number):
    """Waits until the page shows this request, and it is over."""
    expect(page.locator("#title")).to_contain_text(f"#{number} ")
    expect(page.locator("#facts")).not_to_contain_text("…")


def copied_case(page):
    page.get_by_role("button", name="Copy as test case").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    return json.loads(page.evaluate("navigator.clipboard.readText()"))


def text_after_mark(page):
    return page.locator("#raw mark").evaluate(
        """mark => { const rest = new Range(); rest.selectNodeContents(mark.closest("pre"));
        rest.setStartAfter(mark); return rest.toString(); }"""
    )
