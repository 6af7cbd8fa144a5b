"""The inspector marks what went wrong with a reply, and blames the right party."""

import json
import re

from playwright.sync_api import expect

from proxy.server.admin import inspector
from tests.browser.reading import BAD, WARNING, row, shows, text_after_mark
from tests.support.admin import ADMIN, ALL_APIS, ask
from tests.support.chooser import Chooser
from tests.support.models import HERMES, LAGUNA
from tests.support.stand_in import CALL, answer, chunk
from tests.support.web import QUESTION, chat

PRINTING = HERMES.thought + HERMES.call.replace("é.py", "the print queue")


def label(page, number):
    return row(page, number).locator(".state")


def copied_as_shown(page):
    expect(page.get_by_role("button", name="Copy as test case")).to_be_disabled()
    page.get_by_role("button", name="Copy as shown").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    return json.loads(page.evaluate("navigator.clipboard.readText()"))


def test_a_stop_sequence_inside_a_call_is_the_clients_doing(llama, start_proxy, page):
    server = llama(HERMES, [PRINTING], parses=True)
    notes = page.locator("#notes")
    for flags, cause in (((), "“print” ended"), (("--route", "chat"), "“print” has probably")):
        proxy = start_proxy(server, *ADMIN, *flags)
        page.goto(proxy.admin)
        for number, stream in ((1, False), (2, True)):
            reply = chat(proxy, stop=["print"], stream=stream)
            shows(page, number)
            expect(label(page, number)).to_have_text("stop sequence")
            expect(row(page, number)).to_have_class(BAD)
            expect(notes.locator("p").first).to_contain_text(cause)
            expect(notes).to_contain_text("As a result")
            expect(page.locator("#request")).to_contain_text("Stop sequences“print”")
    expect(notes).to_contain_text("the engine's own parser")
    expect(page.locator("#no-case")).to_contain_text("the engine parsed this reply")
    assert copied_as_shown(page)["got"][-1]["text"] == reply.calls[0]["arguments"]


def test_a_full_context_is_not_the_token_limit(llama, start_proxy, page):
    endless = Chooser(HERMES, {"": ["</think>"], "</think>": ["Go. "], "Go. ": ["Go. "]})
    proxy = start_proxy(llama(HERMES, endless, "-c", 512, parses=True), *ADMIN, *ALL_APIS)
    page.goto(proxy.admin)
    for number, api in enumerate(("chat", "messages"), 1):
        ask(proxy, api, max_tokens=32000)
        shows(page, number)
        expect(label(page, number)).to_have_text("context full")
        expect(page.locator("#notes")).to_contain_text("It holds 512 tokens")
    chat(proxy, max_tokens=20)
    expect(label(page, 3)).to_have_text("out of tokens")
    expect(page.locator("#notes")).to_contain_text("its token limit of 20.")


def test_a_misfit_says_what_was_expected(upstream, proxy, page):
    upstream.says(CALL.replace("40", "all"))
    chat(proxy)
    page.goto(proxy.admin)
    expect(page.locator("#notes")).to_contain_text(re.compile("Misfit.*limit.*integer"))


def test_trouble_that_is_no_fault_in_a_call(upstream, proxy, page):
    page.goto(proxy.admin)
    for number, (text, finish, fields, name, sentence) in enumerate(
        [
            (LAGUNA.call.removeprefix("<tool_call>"), "stop", {}, "missing opener", "no opener"),
            ("Half", "abort", {}, "aborted", "finish reason “abort”"),
            ("No.", "stop", {"tool_choice": "required"}, "no call", "requires a call"),
            ("So. [TOOL_CALLS]read_file[ARGS]{}", "stop", {}, "stray markup", "dialect mistral"),
        ],
        1,
    ):
        upstream.says(f"</think>{text}", finish)
        chat(proxy, stream=True, **fields)
        shows(page, number)
        expect(label(page, number)).to_have_text(name)
        expect(row(page, number)).to_have_class(BAD)
        expect(page.locator("#notes")).to_contain_text(sentence)
    assert text_after_mark(page).startswith("[TOOL_CALLS]")


def test_a_rescued_turn_is_one_row_with_a_warning(llama, upstream, start_proxy, page):
    texts = iter(["Hm.</think>", "Again.</think>Four."])
    upstream.chat = lambda request: answer(request, next(texts))
    model = Chooser(HERMES, {"": ["Hm.</think>"], "Hm.</think>": [None, "Four."], "Four.": [None]})
    for engine, note, raw in (
        (upstream, "asked once more", "Again.</think>Four."),
        (llama(HERMES, model, parses=True), "made to go on", "Hm.</think>Four."),
    ):
        proxy = start_proxy(engine, *ADMIN)
        assert chat(proxy).content == "Four."
        page.goto(proxy.admin)
        shows(page, 1)
        expect(page.locator("nav button .state")).to_have_text(["rescued"])
        expect(row(page, 1)).to_have_class(WARNING)
        expect(row(page, 1)).not_to_contain_text("choice")
        expect(page.locator("#notes")).to_contain_text(note)
        expect(page.locator("#raw")).to_have_text(raw)


def test_an_agent_that_repeats_a_call_is_a_warning(upstream, proxy, page):
    call = {"id": "c", "type": "function", "function": {"name": "read_file", "arguments": "{}"}}
    step = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "No such file."},
    ]
    chat(proxy, messages=QUESTION + step * 4)
    page.goto(proxy.admin)
    expect(label(page, 1)).to_have_text("repeated call")
    expect(row(page, 1)).to_have_class(WARNING)


def test_a_reply_that_is_too_long_for_a_case_says_so(upstream, proxy, page):
    upstream.says("</think>" + "A line.\n" * (inspector.MAX_CHARACTERS // 8))
    chat(proxy)
    page.goto(proxy.admin)
    expect(page.locator("#no-case")).to_contain_text("too long")
    assert copied_as_shown(page)["wrote"] == page.locator("#raw").text_content()


def test_the_filter_finds_each_label_and_survives_a_reload(upstream, proxy, page):
    for text, finish in (("Look", "length"), (CALL.removesuffix("</tool_call>"), "stop")):
        upstream.says(text, finish)
        chat(proxy)
    upstream.plays([chunk({"content": "</think>Half"}), None])
    chat(proxy, stream=True)
    upstream.replies(500, {})
    chat(proxy)
    page.goto(proxy.admin)
    page.get_by_label("Trouble only").check()
    for name in ("out of tokens", "repaired", "broke off", "error 500"):
        page.get_by_role("searchbox").fill(name)
        expect(page.locator("nav button .state")).to_have_text([name])
    row(page, 4).click()
    page.reload()
    expect(page.get_by_role("searchbox")).to_have_value("error 500")
    expect(page.get_by_label("Trouble only")).to_be_checked()
    expect(page.locator("nav button .state")).to_have_text(["error 500"])
