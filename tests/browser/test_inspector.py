"""The inspector in Chromium, doing the jobs that a user opens it for."""

import json
import re
import signal
from itertools import product

import pytest
from playwright.sync_api import expect

from proxy.server.admin import inspector
from tests.browser.reading import BAD, copied_case, row, shows, text_after_mark
from tests.support.admin import ADMIN, ALL_APIS, REQUESTS, ask, check_case
from tests.support.llama import pick
from tests.support.models import HERMES
from tests.support.parse import options_of, parse
from tests.support.stand_in import CALL, chunk
from tests.support.web import ARGUMENTS, QUESTION, TOOLS, chat, send

REPAIRED = CALL.removesuffix("</tool_call>")
GOOD = HERMES.thought + HERMES.call
MALFORMED = '😀😀</think><tool_call>{"name": "read_file", "arguments": {"path": "a"b"}}</tool_call>'
FREELY = ("--constrain", "forced")  # our grammar would not let the model make a mistake
STREAM = {"model": "laguna", "stream": True, "tools": TOOLS}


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


def test_each_failure_has_a_row_with_the_error_that_the_client_got(llama, start_proxy, page):
    server = llama(HERMES, [GOOD], "--api-key", "k", "--ctx-size", 1024)
    proxy = start_proxy(server, *ADMIN, *ALL_APIS, "--retries", 0)
    page.goto(proxy.admin)
    numbers = iter(range(1, 99))

    def fails(status, api, key="k", **fields):
        response, number = (
            ask(proxy, api, {"Authorization": f"Bearer {key}"}, **fields),
            next(numbers),
        )
        assert response.status == status
        expect(row(page, number)).to_contain_text(f"error {status}")
        expect(row(page, number)).to_have_class(BAD)
        shows(page, number)
        expect(page.locator("#parsed pre")).to_have_text(response.json()["error"]["message"])

    long = [{"role": "user", "content": "x" * 2000}]
    fails(401, "chat", key="wrong")
    fails(400, "chat", messages=long, stream=True)
    expect(page.locator("#request")).to_contain_text("read_file")
    fails(400, "messages", messages=long)
    fails(400, "responses", input=5)
    server.stop()
    for api in REQUESTS:
        fails(502, api, stream=True)
    expect(page.locator("#notes")).to_contain_text(f"cannot reach the upstream at {server.url}")


def test_a_request_is_seen_while_it_waits_and_when_the_engine_fails(upstream, proxy, page):
    page.goto(proxy.admin)
    for number, status in ((1, 500), (2, 503)):
        upstream.replies(status, {"error": {"message": "Out of memory"}})
        chat(proxy)
        expect(row(page, number)).to_contain_text(f"error {status}Out of memory")
    upstream.plays([chunk({"content": "</think>Half"}), None])
    chat(proxy, stream=True)
    expect(row(page, 3)).to_contain_text("broke off")
    expect(page.locator("#parsed pre")).to_have_text(["Half", re.compile("the connection closed")])
    upstream.plays([999])
    waiting = send(f"{proxy.url}/v1/chat/completions", STREAM)
    expect(row(page, 4)).to_contain_text("waiting")
    waiting.close()
    expect(row(page, 4)).to_contain_text("cancelled")


def test_a_frozen_proxy_shows_as_disconnected(proxy, page):
    page.goto(proxy.admin)
    expect(page.get_by_role("status")).to_have_text("Live")
    proxy.child.send_signal(signal.SIGSTOP)
    expect(page.get_by_role("status")).to_contain_text("Disconnected")
    proxy.child.send_signal(signal.SIGCONT)
    expect(page.get_by_role("status")).to_have_text("Live")


def test_what_is_being_read_stays(upstream, proxy, page):
    for _ in range(20):
        chat(proxy)
    upstream.says("</think>" + "".join(f"line {number}\n" for number in range(200)))
    chat(proxy)
    page.goto(proxy.admin)
    follow = page.get_by_role("switch", name="Follow")
    expect(follow).to_be_checked()
    row(page, 21).click()
    expect(follow).not_to_be_checked()
    shows(page, 21)
    page.locator("#parsed pre").select_text()
    page.evaluate("document.querySelector('main').scrollTop = 900; list.scrollTop = 500")

    def view():
        top = page.evaluate("document.querySelector('main').scrollTop")
        return (
            top,
            page.evaluate("String(getSelection())"),
            round(row(page, 10).bounding_box()["y"]),
        )

    before = view()
    assert before[0] == 900 and "line 199" in before[1]
    upstream.says(CALL)
    chat(proxy)
    expect(row(page, 22)).to_be_attached()
    assert view() == pytest.approx(before, abs=1)

    for _ in range(inspector.MAX_REPLIES + 5):
        chat(proxy)
    page.reload()
    shows(page, 21)
    expect(row(page, 22)).not_to_be_attached()
    expect(page.locator("#raw")).to_contain_text("line 199")
    expect(follow).not_to_be_checked()
    follow.click()
    shows(page, 22 + inspector.MAX_REPLIES + 5)


def test_a_selection_survives_while_its_reply_grows(upstream, proxy, page):
    upstream.plays([chunk({"content": "</think>First"}), *[0.2, chunk({"content": " more"})] * 500])
    page.goto(proxy.admin)
    live = send(f"{proxy.url}/v1/chat/completions", STREAM)
    text = page.locator("#raw .content")
    text.evaluate("span => getSelection().setBaseAndExtent(span.firstChild, 0, span.firstChild, 5)")
    expect(page.get_by_role("switch")).not_to_be_checked()
    expect(text).to_contain_text(text.inner_text() + " more")
    assert page.evaluate("String(getSelection())") == "First"
    check_case(copied_case(page))
    live.close()


def test_a_pick_is_not_mistaken_for_a_restarted_proxys_request(upstream, proxy, start_proxy, page):
    chat(proxy)
    page.goto(proxy.admin)
    with page.expect_response(re.compile("/replies/1$")) as case:
        row(page, 1).click()
    case.value.body()
    proxy.stop()
    upstream.says("</think>Another")
    chat(start_proxy(upstream, "--admin-port", proxy.admin.rpartition(":")[2]))
    expect(page.locator("#notice")).to_contain_text("restarted")
    expect(page.locator("#raw")).to_contain_text("read_file")
    assert copied_case(page)["raw"] == CALL
    row(page, 1).click()
    expect(page.locator("#raw")).to_contain_text("Another")


def test_a_malformed_call_in_reply_7_of_60_is_found(llama, start_proxy, page):
    proxy = start_proxy(llama(HERMES, [GOOD, MALFORMED, "So.</think>It adds."]), *ADMIN, *FREELY)
    for number in range(1, 61):
        chat(proxy, **pick({7: 1, 30: 2}.get(number, 0)))
    page.goto(proxy.admin)
    expect(row(page, 60)).to_contain_text("#60read_file")
    expect(row(page, 60)).not_to_have_class(BAD)
    expect(page.locator("footer")).to_contain_text("9 older dropped (0 with trouble)")
    page.get_by_role("searchbox").fill("ADDS")
    expect(page.locator("nav button")).to_have_text([re.compile(r"#30.*It adds\.")])
    page.get_by_role("searchbox").clear()
    page.get_by_label("Trouble only").check()
    expect(page.locator("nav button")).to_have_text([re.compile("#7.*rejected call")])
    expect(row(page, 7)).to_have_class(BAD)
    shows(page, 7)
    page.get_by_role("button", name="Show the place").click()
    expect(page.locator("#raw mark")).to_be_focused()
    assert text_after_mark(page).startswith('b"}}')
    check_case(copied_case(page))


def test_notes_mark_the_place_of_the_fault(llama, start_proxy, page):
    texts = [GOOD, GOOD.replace("40", '"all"'), GOOD.replace("read_file", "erase")]
    proxy = start_proxy(llama(HERMES, texts), *ADMIN, *FREELY)
    page.goto(proxy.admin)
    for number, (fields, note, place) in enumerate(
        [
            ({"tools": None}, "the request has no tools", "<tool_call>"),
            ({}, "do not fit the tool's schema", '"all"'),
            ({}, "offers no such tool", '"erase"'),
        ]
    ):
        chat(proxy, stream=True, **fields, **pick(number))
        shows(page, number + 1)
        expect(page.locator("#notes")).to_contain_text(note)
        expect(row(page, number + 1)).to_have_class(BAD)
        assert text_after_mark(page).startswith(place)


def test_the_client_side_is_shown_when_we_do_not_parse(llama, start_proxy, page):
    server = llama(HERMES, [GOOD], parses=True)

    def got_the_call(number):
        shows(page, number)
        expect(page.locator("#parsed h4").last).to_have_text("call to read_file")
        assert json.loads(page.locator("#parsed .call").inner_text()) == ARGUMENTS

    proxy = start_proxy(server, *ADMIN, "--route", "chat")
    page.goto(proxy.admin)
    for number, stream in ((1, False), (2, True)):
        assert chat(proxy, stream=stream).parsed_calls == [("read_file", ARGUMENTS)]
        got_the_call(number)
        expect(page.locator("#raw-remark")).to_contain_text("engine's own parser")
    for number, (api, stream) in enumerate(product(("messages", "responses"), (False, True)), 3):
        ask(proxy, api, stream=stream)
        got_the_call(number)
        expect(page.locator("#notes")).to_contain_text(
            f"because the proxy runs without --api {api}"
        )

    proxy = start_proxy(server, *ADMIN, "--model-id", "another")
    page.goto(proxy.admin)
    chat(proxy, stream=True)
    got_the_call(1)
    expect(row(page, 1)).to_contain_text("untouched")
    expect(page.locator("#notes")).to_contain_text("the model fails the filter")
    expect(page.get_by_role("button", name="Copy as test case")).to_be_disabled()


def test_invisible_and_right_to_left_text(llama, start_proxy, page):
    call = HERMES.call.replace('"é.py"', '"a\u200b\u202eb", "words": ["אחד", "שתיים"]')
    proxy = start_proxy(llama(HERMES, [HERMES.thought + call]), *ADMIN, *FREELY)
    chat(proxy)
    page.goto(proxy.admin)
    for side in ("#raw", "#parsed"):
        expect(page.locator(f"{side} .call")).to_contain_text('"aU+200B U+202Eb"')
        first, second = (page.locator(side).get_by_text(w).bounding_box() for w in ("אחד", "שתיים"))
        assert (round(first["y"]), first["x"]) < (round(second["y"]), second["x"])
    assert copied_case(page)["expected"]["tool_calls"][0]["arguments"]["path"] == "a\u200b\u202eb"


def test_a_looping_models_one_long_line_is_shown_whole(upstream, proxy, page):
    line = "again é😀 " * 25_000 + "end"
    upstream.says(f"</think>{line}", "length")
    chat(proxy)
    page.goto(proxy.admin)
    expect(page.locator("#notes")).to_contain_text("cut off at its token limit")
    assert page.locator("#parsed pre").text_content() == line


def test_what_a_user_asks_next(llama, start_proxy, page):
    def renamed(text):
        return text.replace("tool_call>", "invoke_it>")

    markers = list(map(renamed, HERMES.markers))
    model = HERMES._replace(template=renamed(HERMES.template), markers=markers)
    proxy = start_proxy(llama(model, [renamed(GOOD)], parses=True), *ADMIN)
    history = [*QUESTION, {"role": "system", "content": "Be brief."}, *QUESTION]
    for _ in range(2):
        usage = chat(proxy, messages=history, tool_choice="required").response.json()["usage"]
    page.goto(proxy.admin)
    shows(page, 2)
    prompt, cached = usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]
    facts, request = page.locator("#facts"), page.locator("#request")
    assert cached > 0
    expect(facts).to_contain_text(f"{prompt} tokens, {cached} from the cache")
    expect(facts).to_contain_text(re.compile(r"Speed[\d,.]+ tokens/s"))
    expect(facts).to_contain_text("derived from the template")
    for said in ("Tools offeredread_file", "Routeraw", "must call a tool", "system message"):
        expect(request).to_contain_text(said)
    case = copied_case(page)
    check_case(case)
    assert case["expected"]["tool_calls"] == [{"name": "read_file", "arguments": ARGUMENTS}]


def test_a_crashed_proxys_reply_does_not_go_on_writing(upstream, proxy, start_proxy, page):
    upstream.plays([chunk({"content": "</think>Half"}), 999])
    live = send(f"{proxy.url}/v1/chat/completions", STREAM)
    page.goto(proxy.admin)
    row(page, 1).click()
    expect(page.locator("#facts")).to_contain_text("writing…")
    proxy.stop()
    expect(row(page, 1)).to_contain_text("interrupted")
    start_proxy(upstream, "--admin-port", proxy.admin.rpartition(":")[2])
    expect(page.locator("#notice")).to_contain_text("restarted")
    expect(page.locator("#notes")).to_contain_text("The proxy stopped answering")
    expect(page.locator("#raw")).to_contain_text("Half")
    expect(page.locator("body")).not_to_contain_text("writing")
    live.close()


def test_the_header_says_when_the_engine_is_down(llama, start_proxy, page):
    server = llama(HERMES, [GOOD], "--api-key", "k")
    page.goto(start_proxy(server, *ADMIN).admin)
    expect(page.get_by_role("status")).to_have_text("Live")
    server.stop()
    expect(page.get_by_role("status")).to_contain_text("The engine is not answering")
    llama(HERMES, [GOOD], port=server.port)
    expect(page.get_by_role("status")).to_have_text("Live")


def test_right_to_left_prose_reads_from_the_right(upstream, proxy, page):
    upstream.says("</think>ראשית, הקובץ main.py נקרא.\nمی\u200cخواهم")
    chat(proxy)
    page.goto(proxy.admin)
    for text in map(page.locator, ("#raw .content", "#parsed .content", "nav .preview")):
        expect(text).to_contain_text("می\u200cخواهم")
        places = text.evaluate(
            """({ firstChild: node }) => ["ראשית", "הקובץ", "main", "נקרא"].map((word) => {
            const range = new Range(), at = node.data.indexOf(word);
            range.setStart(node, at); range.setEnd(node, at + 1);
            return range.getBoundingClientRect().x; })"""
        )
        assert places == sorted(places, reverse=True)


def test_copy_is_one_tab_from_the_list(proxy, page):
    for _ in range(20):
        chat(proxy)
    page.goto(proxy.admin)
    shows(page, 20)
    for _ in range(4):
        page.keyboard.press("Tab")
    expect(row(page, 20)).to_be_focused()
    page.keyboard.press("ArrowDown")
    shows(page, 19)
    page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Copy as test case")).to_be_focused()
