"""The inspector over a whole run: its conversations, and where their time went."""

import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tests.browser.reading import WARNING, row, shows
from tests.support.admin import ADMIN, listing, newest
from tests.support.models import HERMES
from tests.support.processes import eventually
from tests.support.stand_in import chunk
from tests.support.web import QUESTION, chat

ANSWER = HERMES.thought + HERMES.answer
RULES = " ".join(f"Rule {number} is to be kept." for number in range(150))


def conversation(turns, system=f"You are a careful agent. {RULES}"):
    messages = [{"role": "system", "content": system}, *QUESTION]
    for number in range(turns):
        messages.append({"role": "assistant", "content": HERMES.answer})
        messages.append({"role": "user", "content": f"And line {number}?"})
    return messages


def test_a_changed_word_is_shown_as_the_cause_of_a_slow_turn(llama, start_proxy, page):
    proxy = start_proxy(llama(HERMES, [ANSWER], "-c", 8192, parses=True), *ADMIN)
    for turns in range(2):
        chat(proxy, messages=conversation(turns))
    changed = conversation(2, f"You are a hasty agent. {RULES}")
    timings = chat(proxy, messages=changed).response.json()["timings"]
    page.goto(proxy.admin)
    shows(page, 3)
    expect(row(page, 2)).not_to_have_class(WARNING)
    expect(row(page, 3)).to_have_class(WARNING)
    expect(row(page, 3).locator(".state")).to_have_text("cache miss")
    expect(page.locator("nav .duration")).to_have_text([re.compile(r"[\d.]+ s")] * 3)
    expect(page.locator("#notes")).to_contain_text("The system message changed")
    expect(page.locator("#notes del")).to_have_text("careful")
    expect(page.locator("#notes ins")).to_have_text("hasty")
    expect(page.locator("#spent")).to_contain_text(re.compile(r"prompt [\d.]+ s"))
    assert newest(proxy)["spent"]["prompt"] == pytest.approx(timings["prompt_ms"] / 1000)


@pytest.mark.parametrize(
    ("parses", "stream", "role"),
    [(True, False, "system"), (True, True, "user"), (False, True, "user")],
    ids=["sent ahead", "raw route", "chat route"],
)
def test_the_prompts_progress_is_shown_and_the_client_is_not_sent_it(
    parses, stream, role, llama, start_proxy, page
):
    server = llama(HERMES, [ANSWER], "-c", 8192, "-b", 32, "-np", 1, parses=parses)
    proxy = start_proxy(server, *ADMIN)
    messages = [{"role": role, "content": RULES}, *QUESTION * (role == "system")]
    page.goto(proxy.admin)

    def has_begun():
        reports = [reply["progress"] for reply in listing(proxy)["replies"]]
        return any(report and 0 < report["processed"] < report["total"] * 0.8 for report in reports)

    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(chat, proxy, messages=messages, stream=stream)
        eventually(has_begun)
        server.child.send_signal(signal.SIGSTOP)
        try:
            expect(row(page, 1)).to_contain_text(re.compile(r"prompt \d+%"))
            expect(page.get_by_role("progressbar")).to_be_visible()
            expect(page.locator("#spent")).to_contain_text(re.compile(r"[\d,]+ of [34],\d+ tokens"))
        finally:
            server.child.send_signal(signal.SIGCONT)
        reply = asking.result()
    assert reply.content == HERMES.answer
    assert b"progress" not in reply.response.body
    assert b"prompt_progress" in chat(proxy, stream=True, return_progress=True).response.body


def test_following_stays_with_the_conversation(upstream, proxy, page):
    thought, answer = chunk({"content": "Look."}), chunk({"content": "</think>It adds."})
    upstream.plays([0.1, thought, 0.1, thought, answer, 0.1, chunk({}, "stop")])
    page.goto(proxy.admin)
    for turns in range(3):
        chat(proxy, messages=conversation(turns), stream=True)
    chat(proxy, messages=[{"role": "user", "content": "Write a title."}], tools=None, stream=True)
    for _ in range(2):
        expect(row(page, 4)).to_contain_text("It adds.")
        expect(row(page, 3)).to_have_attribute("aria-current", "true")
        expect(page.get_by_role("switch")).to_be_checked()
        page.reload()
    chat(proxy, messages=conversation(3), stream=True)
    shows(page, 5)
    expect(page.locator("nav .number")).to_have_text(["#5", "#3", "#2", "#1", "#4"])
    expect(page.locator("nav h2")).to_have_text([re.compile("Conversation .*4 requests")])

    columns = page.locator(".chart button")
    expect(columns).to_have_count(4)
    for phase in ("prompt", "reasoning", "answer"):
        expect(page.locator("#conversation .phases")).to_contain_text(phase)
    drawn = sum(part.bounding_box()["height"] for part in page.locator(".chart i").all())
    assert drawn >= columns.first.bounding_box()["height"] / 2
    columns.first.click()
    shows(page, 1)
    page.locator("nav h2 a").click()
    expect(page.locator("nav .number")).to_have_text(["#5", "#3", "#2", "#1"])
