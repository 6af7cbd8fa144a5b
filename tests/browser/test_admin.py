"""The admin port: metrics, and the inspector in a real browser."""

import json
import socket

import pytest
from playwright.sync_api import expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families

from proxy.server.admin import inspector
from tests.support.llama import required
from tests.support.parse import options_of, parse
from tests.support.processes import eventually
from tests.support.stand_in import CALL, chunk, stream_of
from tests.support.web import chat, fetch, send

REPAIRED = CALL.removesuffix("</tool_call>")
REJECTED = "</think><tool_call>not a call</tool_call>"


@pytest.fixture
def proxy(upstream, start_proxy):
    return start_proxy(upstream, "--admin-port", 0)


def samples(proxy):
    families = text_string_to_metric_families(fetch(f"{proxy.admin}/metrics").body.decode())
    return {
        (sample.name.removeprefix("chatsieve_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics(upstream, proxy):
    for text in (CALL, REPAIRED, REJECTED):
        upstream.says(text)
        chat(proxy, stream=True)
    upstream.replies(500, {})
    chat(proxy)
    upstream.plays([*stream_of(CALL)[:3], 999])
    open_stream = send(f"{proxy.url}/v1/chat/completions", {"model": "laguna", "stream": True})
    eventually(lambda: samples(proxy)["time_to_first_token_seconds_count",] == 4)
    assert (
        samples(proxy).items()
        >= {
            ("requests_total", "chat", "laguna"): 3,
            ("tool_calls_total", "laguna"): 2,
            ("repairs_total", "laguna"): 1,
            ("rejected_calls_total", "laguna"): 1,
            ("upstream_errors_total", "status"): 1,
            ("active_streams",): 1,
        }.items()
    )
    open_stream.close()
    eventually(lambda: samples(proxy)["active_streams",] == 0)
    assert fetch(f"{proxy.admin}/health").json() == {"status": "ok"}
    assert fetch(f"{proxy.url}/metrics").json() == {"detail": "Not Found"}


def test_a_client_can_grow_neither_the_labels_nor_the_memory(upstream, proxy):
    upstream.says("x" * (inspector.MAX_CHARACTERS + 1))
    chat(proxy)
    before = samples(proxy).keys()
    for number in range(inspector.MAX_REPLIES + 2):
        chat(proxy, model=f"laguna-{number}")
    assert samples(proxy).keys() == before
    replies = fetch(f"{proxy.admin}/replies").json()["replies"]
    assert len(replies) == inspector.MAX_REPLIES
    detail = fetch(f"{proxy.admin}/replies/{replies[0]['id']}").json()
    assert (detail["is_cut"], len(json.loads(detail["case"])["raw"])) == (
        True,
        inspector.MAX_CHARACTERS,
    )
    assert fetch(f"{proxy.admin}/replies/1").status == 404


def test_only_loopback_and_its_names(proxy):
    for host, status in (
        ("localhost:1", 200),
        ("evil.example", 403),
        ("127.0.0.1.evil.example", 403),
    ):
        assert fetch(f"{proxy.admin}/replies", headers={"Host": host}).status == status
    with socket.socket() as probe:
        assert probe.connect_ex(("127.0.0.2", int(proxy.admin.rpartition(":")[2]))) != 0


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=required("chromium"))
        yield browser.new_context(permissions=["clipboard-read", "clipboard-write"]).new_page()
        browser.close()


def test_the_inspector_in_a_browser(upstream, proxy, page):
    requested, errors = [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("pageerror", errors.append)
    page.goto(proxy.admin)
    expect(page.get_by_text("No replies yet")).to_be_visible()

    markup = "<img src=x onerror=alert(1)><b>bold</b>"
    upstream.says(REPAIRED.replace("</think>", f"</think>{markup}").replace("40", str(2**70)))
    chat(proxy, model=f"laguna{markup}", stream=True)
    expect(page.locator("#raw .think")).to_have_text("Look.")
    expect(page.locator("#raw .markup")).to_have_text("</think>")
    expect(page.locator("#parsed .content")).to_have_text(markup)
    expect(page.locator("#notes")).to_contain_text("the call's closer is missing")
    expect(page.locator("#facts")).to_contain_text("tool_calls")
    expect(page.locator("#facts")).to_contain_text("the model's name matches it")
    assert page.locator("img, main b").count() == 0

    page.get_by_role("button", name="Copy as test case").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    case = json.loads(page.evaluate("navigator.clipboard.readText()"))
    reasoning, content, ((name, arguments),) = parse(
        case["dialect"], [case["raw"]], case["finish"], **options_of(case)
    )
    calls = [{"name": name, "arguments": json.loads(arguments)}]
    assert case["expected"] == {"reasoning": reasoning, "content": content, "tool_calls": calls}
    assert calls[0]["arguments"]["limit"] == 2**70

    upstream.plays([chunk({"content": "Still going"}), 999])
    live = send(f"{proxy.url}/v1/chat/completions", {"model": "laguna", "stream": True})
    expect(page.locator("#raw")).to_have_text("Still going")
    expect(page.locator("#facts")).to_contain_text("writing")
    live.close()
    expect(page.locator("#facts")).to_contain_text("cancelled")
    page.locator("nav button").last.click()
    expect(page.locator("#parsed .call")).to_contain_text("é.py")

    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light
    assert (errors, [url for url in requested if not url.startswith(proxy.admin)]) == ([], [])
