"""The admin port's metrics and JSON. The page itself is tested in tests/browser."""

import gzip
import json
import socket
from random import Random
from typing import get_args

import pytest
from aiohttp import web

from proxy.parsing.events import NoteKind
from proxy.server.admin import inspector
from proxy.server.admin.findings import FLAGS
from tests.stand_in.test_vllm_stand_in import vllm as vllm
from tests.support.admin import ADMIN, ALL_APIS, REQUESTS, ask, check_case, listing, newest, samples
from tests.support.models import HERMES, LAGUNA
from tests.support.processes import eventually
from tests.support.stand_in import CALL, chunk, event, play, stream_of
from tests.support.web import ARGUMENTS, TOOLS, chat, fetch, send

REPAIRED = CALL.removesuffix("</tool_call>")
REJECTED = "</think><tool_call>not a call</tool_call>"
MISFIT = CALL.replace("40", "all")
STREAM = {"model": "laguna", "stream": True, "tools": TOOLS}


@pytest.fixture
def proxy(upstream, start_proxy):
    return start_proxy(upstream, *ADMIN, *ALL_APIS)


def delivered(reply):
    return [(part["name"] or part["kind"], part["text"]) for part in reply["delivered"]]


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
    upstream.says("</think>" + "x" * (inspector.MAX_CHARACTERS + 1))
    chat(proxy)
    before = samples(proxy).keys()
    for number in range(inspector.MAX_REPLIES + 2):
        chat(proxy, model=f"laguna-{number}")
    assert samples(proxy).keys() == before
    replies = fetch(f"{proxy.admin}/replies").json()["replies"]
    assert len(replies) == inspector.MAX_REPLIES
    detail = fetch(f"{proxy.admin}/replies/{replies[0]['id']}").json()
    kept = sum(len(text) for _, text in detail["regions"])
    assert (detail["is_cut"], kept, detail["case"]) == (True, inspector.MAX_CHARACTERS, None)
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


def test_each_sort_of_note_is_counted(upstream, proxy):
    for text in (MISFIT, MISFIT, CALL.replace("read_file", "erase"), REPAIRED):
        upstream.says(text)
        chat(proxy)
    counts = samples(proxy)
    assert counts["misfit_calls_total", "laguna"] == 2
    assert counts["unoffered_calls_total", "laguna"] == 1
    assert counts["notes_total", "laguna", "repair", "the call's closer is missing"] == 1


def test_each_kind_of_note_has_a_label():
    assert all(FLAGS[kind].label and FLAGS[kind].lead for kind in get_args(NoteKind))


def test_a_request_that_is_sent_twice_is_counted_and_listed_once(vllm, start_proxy):
    proxy, completions = start_proxy(vllm, *ADMIN, *ALL_APIS), vllm.chat

    async def without_grammars(request):
        if "structured_outputs" in await request.json():
            return web.json_response({"error": {"message": "Invalid grammar"}}, status=400)
        return await completions(request)

    assert ask(proxy, "messages", max_tokens=32000).status == 200
    assert ["max_tokens" in sent.json() for sent in vllm.chats] == [True, False]
    assert "left out: max_tokens" in newest(proxy)["request"]["changes"]
    vllm.chat = without_grammars
    assert chat(proxy, tool_choice="required").parsed_calls == [("read_file", ARGUMENTS)]
    assert ["structured_outputs" in sent.json() for sent in vllm.chats[2:]] == [True, False]
    sent = newest(proxy)["request"]
    assert (sent["constraint"], "refused our grammar" in str(sent["changes"])) == (None, True)

    counts = samples(proxy)
    assert {key[1]: n for key, n in counts.items() if key[0] == "requests_total"} == {
        "messages": 1,
        "chat": 1,
    }
    assert counts["time_to_first_token_seconds_count",] == 2
    assert not [key for key in counts if key[0] == "upstream_errors_total"]
    assert [reply["state"] for reply in listing(proxy)["replies"]] == ["done", "done"]


def test_the_released_shapes(upstream, proxy):
    upstream.says(REPAIRED)
    call = chat(proxy).calls[0]
    reply = newest(proxy)
    summary = {"id": 1, "api": "chat", "model": "laguna", "dialect": "laguna", "is_cut": False}
    summary |= {"starts_in": "think", "finish": "tool_calls", "calls": 1, "notes": 1}
    for shown in (reply, listing(proxy)["replies"][0]):
        assert shown.items() >= summary.items()
        assert shown.keys() >= {"version", "at", "why", "first_token", "seconds"}
    assert "".join(text for _, text in reply["regions"]) == REPAIRED
    (note,) = reply["parsed"].pop("notes")
    assert reply["parsed"] == {"reasoning": "Look.", "content": None, "calls": [call]}
    assert note.keys() >= {"kind", "reason", "start"}


def test_what_the_client_got_in_each_api(upstream, proxy):
    upstream.says(CALL.replace("</think>", "</think>So."))
    for api in REQUESTS:
        for stream in (False, True):
            body = ask(proxy, api, stream=stream).body.decode()
            reply = newest(proxy)
            *texts, (name, arguments) = delivered(reply)
            assert texts == [("reasoning", "Look."), ("content", "So.")], (api, stream)
            assert (name, json.loads(arguments)) == ("read_file", ARGUMENTS)
            assert reply["delivered"][-1]["id"] in body
            assert (reply["state"], reply["trouble"]) == ("done", None)
            assert reply["tokens"].items() >= {"prompt_tokens": 11, "completion_tokens": 7}.items()


def test_the_client_may_get_other_than_what_was_parsed(upstream, proxy):
    chat(proxy, include_reasoning=False)
    assert [name for name, _ in delivered(newest(proxy))] == ["read_file"]
    chat(proxy, tools=None, functions=[TOOLS[0]["function"]], stream=True)
    assert [name for name, _ in delivered(newest(proxy))] == ["reasoning", "read_file"]

    upstream.says("</think><tool_call>sql<arg_key>input</arg_key><arg_value>SELECT 1</arg_value>")
    ask(proxy, "chat", tools=[{"type": "custom", "custom": {"name": "sql"}}])
    assert delivered(newest(proxy)) == [("sql", "SELECT 1")]
    ask(proxy, "responses", tools=[{"type": "custom", "name": "sql"}], stream=True)
    assert delivered(newest(proxy)) == [("sql", "SELECT 1")]

    upstream.plays([chunk({"content": "Look."}), None])
    assert ask(proxy, "messages").status == 502
    reply = newest(proxy)
    assert (reply["regions"][0], delivered(reply)) == (["think", "Look."], [])
    assert reply["error"]["status"] == 502


def test_each_choice_has_an_entry_of_its_own(upstream, proxy):
    def said(index, finish=None, **delta):
        choice = {"index": index, "delta": delta, "finish_reason": finish}
        return event({"choices": [choice], "model": "laguna"})

    texts = [said(1, content="</think>B"), said(0, content="</think>A")]
    upstream.plays([*texts, said(0, "stop"), said(1, "length")])
    chat(proxy, n=2, stream=True)
    newest(proxy)
    shown = {(e["choice"], e["preview"], e["finish"]) for e in listing(proxy)["replies"]}
    assert shown == {("0", "A", "stop"), ("1", "B", "length")}


def test_an_engines_own_call_is_checked(upstream, proxy):
    for name, arguments, flags in (
        ("read_file", '{"limit": 1}', []),
        ("read_file", '{"limit": []}', ["misfit"]),
        ("erase", "{}", ["unoffered"]),
    ):
        call = {"index": 0, "id": "c", "function": {"name": name, "arguments": arguments}}
        upstream.plays([chunk({"tool_calls": [call]}), chunk({}, "tool_calls")])
        chat(proxy, stream=True)
        reply = newest(proxy)
        assert (delivered(reply), reply["flags"]) == ([(name, arguments)], flags)


def test_markup_in_the_content_is_trouble_unless_it_is_quoted(upstream, proxy):
    bare = '{"name": "read_file", "arguments": {"path": "a"}}'
    for model, content, flags in (
        ("laguna", LAGUNA.call.removeprefix("<tool_call>"), ["opener"]),
        ("qwen2.5", f"I will look. {bare}", ["opener"]),
        ("gemma-4", f"```json\n{bare}\n```", ["opener"]),
        ("mistral", 'read_file[ARGS]{"path": "a"}', ["opener"]),
        ("qwen2.5", '[TOOL_CALLS]read_file[ARGS]{"path": "a"}', ["stray"]),
        ("gemma-4", "Look.</think>Four.", ["stray"]),
        ("qwen2.5", "Mistral writes `[TOOL_CALLS]`, and Qwen ends with `</tool_call>`.", []),
        ("qwen2.5", f"A call looks so:\n```json\n{bare}\n```", []),
        ("qwen2.5", '<action><tool>saw</tool></action> {"name": "Ann", "arguments": {}}', []),
    ):
        upstream.says("</think>" * (model == "laguna") + content)
        chat(proxy, model=model)
        assert newest(proxy)["flags"] == flags, content


def test_a_stop_sequence_is_blamed_only_for_what_it_cut(upstream, proxy):
    for text, labels in (
        (CALL[: CALL.index("path")], ["stop sequence"]),
        (f"{REJECTED} So I ", ["rejected call"]),
        ("</think>So I ", []),
    ):
        upstream.says(text)
        chat(proxy, stop=["print"])
        assert newest(proxy)["labels"] == labels


def test_a_limit_that_was_not_reached_is_not_blamed(upstream, proxy):
    upstream.plays([chunk({"content": "Look"}), chunk({}, "length")])
    for limit, words in ((1, "limit of 1."), (900, "before the request's 900"), (None, "set none")):
        chat(proxy, stream=True, max_tokens=limit)
        assert words in newest(proxy)["findings"][0]["text"]


def test_a_forwarded_reply_may_be_anything(upstream, start_proxy):
    proxy = start_proxy(upstream, *ADMIN)

    def answer(api, body, status=200, kind="application/json", **headers):
        async def reply(request):
            return web.Response(body=body, status=status, content_type=kind, headers=headers)

        upstream.other = upstream.chat = reply
        assert ask(proxy, api, model="nameless").body == body
        return newest(proxy)

    message = json.dumps({"content": [{"type": "text", "text": "Hi."}], "stop_reason": "end_turn"})
    zipped = answer("messages", gzip.compress(message.encode()), **{"Content-Encoding": "gzip"})
    assert (delivered(zipped), zipped["finish"]) == ([("content", "Hi.")], "end_turn")
    assert answer("messages", b"\x01\x02", **{"Content-Encoding": "br"})["is_cut"]
    page = answer("responses", b"<h1>Bad Gateway</h1>", 502, "text/html")
    assert page["error"] == {"status": 502, "message": "<h1>Bad Gateway</h1>"}
    assert answer("responses", b"", 401)["error"]["status"] == 401
    assert samples(proxy)["upstream_errors_total", "status"] == 2
    assert delivered(answer("chat", b"not JSON")) == [("body", "not JSON")]

    keys = "type choices delta message content content_block item response usage timings status"
    keys += " output tool_calls function function_call index name id model text stop_reason"
    leaves = [None, -1, 2**70, "x", [], {}, "completed", "response.output_item.added", "text"]
    random = Random(0)

    def odd(depth):
        if not depth or random.random() < 0.3:
            return random.choice(leaves)
        fields = {key: odd(depth - 1) for key in random.sample(keys.split(), 7)}
        return fields if random.random() < 0.6 else [fields]

    for api in REQUESTS:
        events = b"".join(event(odd(3)) for _ in range(300))
        assert answer(api, events, kind="text/event-stream")["state"] == "done"

    upstream.other = upstream.chat = lambda request: play(request, [b"data: {}\n\n", None])
    assert not ask(proxy, "messages").is_whole
    assert "broke off" in newest(proxy)["error"]["message"]


def test_no_flood_pushes_out_another_sort_of_trouble(upstream, proxy):
    upstream.says(REJECTED)
    chat(proxy)
    upstream.says(CALL)
    chat(proxy)
    assert fetch(f"{proxy.admin}/replies/2/picked", method="PUT").status == 204
    for _ in range(inspector.MAX_REPLIES + 1):
        chat(proxy)
    upstream.replies(500, {})
    for _ in range(inspector.MAX_TROUBLED + 2):
        chat(proxy)
    newest(proxy)
    held = listing(proxy)
    assert [reply["id"] for reply in held["replies"][-3:]] == [4, 2, 1]
    assert (held["dropped"], held["dropped_troubled"]) == (3, 2)
    assert fetch(f"{proxy.admin}/replies/3/picked", method="PUT").status == 404


def test_past_the_limit_a_request_keeps_its_entry_but_not_its_text(upstream, proxy):
    upstream.plays([chunk({"content": "Still going"}), 999])
    url = f"{proxy.url}/v1/chat/completions"
    streams = [send(url, STREAM) for _ in range(inspector.MAX_UNDER_WAY + 1)]
    eventually(lambda: len(upstream.chats) == len(streams))
    assert (listing(proxy)["held"], listing(proxy)["unlisted"]) == (inspector.MAX_UNDER_WAY, 1)
    upstream.says(MISFIT)
    assert chat(proxy).calls
    reply = newest(proxy)
    assert (reply["flags"], reply["called"]) == (["misfit"], ["read_file"])
    assert (reply["is_cut"], reply["regions"]) == (True, [])
    for stream in streams:
        stream.close()


@pytest.mark.parametrize("flags", [(), ("--stream-arguments",)], ids=["held", "streamed"])
def test_a_copied_case_passes_the_runner(flags, upstream, start_proxy):
    proxy = start_proxy(upstream, *ADMIN, *flags)

    def copied():
        case = json.loads(newest(proxy)["case"])
        check_case(case)
        return [call["name"] for call in case["expected"]["tool_calls"]]

    two, inside = CALL + LAGUNA.call, CALL.index("é")
    broken = CALL.replace("<arg_value>40</arg_value>", "oops")
    erase = {"type": "function", "function": {"name": "erase"}}
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [erase]}}
    for text, fields, calls in (
        (two, {}, 2),
        (two, {"parallel_tool_calls": False}, 1),
        (broken + LAGUNA.call, {"parallel_tool_calls": False}, 1),
        (CALL, {"tool_choice": "none"}, 0),
        (CALL, {"tools": [*TOOLS, erase], "tool_choice": allowed}, 0),
        (CALL, {"response_format": {"type": "json_object"}}, 1),
        (CALL.replace("é", "\u2028\u202e\U000e0041\r"), {}, 1),
        (CALL[:inside], {}, 0),
    ):
        upstream.says(text)
        chat(proxy, stream=True, **fields)
        assert len(copied()) == calls

    for text in (CALL[:inside], two[: len(CALL) + 30], REPAIRED):
        upstream.says(text, "length")
        chat(proxy, stream=True)
        whole = copied()
        upstream.plays([chunk({"content": text}), None])
        chat(proxy, stream=True)
        assert copied() == whole
        upstream.plays([chunk({"content": text}), 999])
        stream = send(f"{proxy.url}/v1/chat/completions", STREAM)
        eventually(lambda: listing(proxy)["replies"][0]["state"] == "writing")
        stream.close()
        assert (copied(), newest(proxy)["state"]) == (whole, "cancelled")


def test_a_case_brings_a_row_that_the_runner_lacks(upstream, start_proxy, config):
    row = '[dialects.mine]\nextends = "hermes"\ncall_open = "<do>"\ncall_close = "</do>"\n'
    proxy = start_proxy(upstream, *ADMIN, *config(row), "--dialect", "mine")
    upstream.says(HERMES.call.replace("tool_call", "do"))
    chat(proxy)
    case = json.loads(newest(proxy)["case"])
    check_case(case)
    assert case["expected"]["tool_calls"] == [{"name": "read_file", "arguments": ARGUMENTS}]
