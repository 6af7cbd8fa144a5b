import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.admin import ADMIN
from tests.support.llama import required

expect.set_options(timeout=20_000)  # only a test that has failed waits so long


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=required("chromium"))
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    page, errors = context.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    context.close()
    assert errors == []


@pytest.fixture
def proxy(upstream, start_proxy):
    return start_proxy(upstream, *ADMIN)
