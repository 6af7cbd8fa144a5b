"""make fuzz, or: python -m tests.fuzz (sse | a body reader) [libFuzzer's flags]"""

import json
import sys

import atheris

with atheris.instrument_imports(include=["proxy"]):
    from proxy.apis.messages.composer import MessagesComposer
    from proxy.apis.responses.composer import ResponsesComposer
    from proxy.apis.responses.tools import Toolbox
    from proxy.parsing.options import Options
    from proxy.wire import sse
    from tests.support.formats import markers_of, write_call
    from tests.support.parse import TABLE, parse
    from tests.support.replies import as_chat, as_translated

PROPERTIES = {"a": {"type": "string"}, "n": {"type": ["integer", "array", "object"]}}
TOOLS = {"f": {"properties": PROPERTIES}}
CALL_WORDS = [
    '"name":',
    '"arguments":',
    '"function":',
    '"f"',
    '"a"',
    "true",
    "\\u00e9",
    "```",
    "'''",
]
SSE_WORDS = [
    *("data: ", "\n\n", "[DONE]", '{"choices":[{', "}]}\n\n", '"delta":{', '"content":', "null"),
    *(
        f'"{key}":'
        for key in ("index", "finish_reason", "tool_calls", "logprobs", "error", "usage")
    ),
    *(f'"{key}":' for key in ("function", "arguments", "reasoning", "bytes", "token", "message")),
    *('"stop"', '"</think>"', "[{", "}]", 'data: {"choices":[{"delta":{"content":"a"}}]}\n\n'),
]


def spelled(data, words):
    """A high byte stands for a whole word, so that the fuzzer need not find long markers."""
    return "".join(chr(byte) if byte < 128 else words[byte % len(words)] for byte in data)


def fuzz_sse(data):
    wire = spelled(data, SSE_WORDS).encode().replace(b"\x7f", b"\xff")
    reads = [wire[at : at + 7] for at in range(0, len(wire), 7)]
    reader = sse.EventReader()
    assert (
        b"".join([event for read in reads for event in reader.feed(read)]) + reader.pending == wire
    )
    row, options = TABLE.named("laguna"), Options("think", TOOLS)
    replies = [as_chat(row, options)]
    for writer in (MessagesComposer(""), ResponsesComposer({}, Toolbox(), summarises=True)):
        replies.append(as_translated(row, options, writer))
    for reply in replies:
        for read in reads:
            reply.feed(read)
        reply.close()
    as_chat(row, options).whole(wire.removeprefix(b"data: "))


def formats_of(row):
    return (*row.body, row.router.name) if row.router else row.body


def body_fuzzer(body):
    rows = [row for row in TABLE.dialects.values() if body in formats_of(row)]
    words = {}
    for row in rows:
        call = write_call(row, "f", {"a": "Ω", "n": ["Ω"]})
        words[row] = [*markers_of(row), *CALL_WORDS, call, *call.split("Ω"), "é"]

    def fuzz(data):
        which, flags, *rest = data.ljust(2)
        row = rows[which % len(rows)]
        raw, live = spelled(rest, words[row]), bool(flags & 1)
        options = {"tools": TOOLS, "stream_arguments": live, "json_mode": bool(flags & 2)}
        options |= {"starts_in": "think" if flags & 4 else "content"}
        finish = ("stop", "length", "error")[(flags >> 3) % 3]
        whole = parse(row.name, [raw], finish, **options)
        assert parse(row.name, raw, finish, **options) == whole, (row.name, raw)
        assert live or all(isinstance(json.loads(text), dict) for _, text in whole[2]), raw

    return fuzz


if __name__ == "__main__":
    target = sys.argv.pop(1)
    atheris.Setup(
        [*sys.argv, "-max_len=120", "-len_control=0"],
        fuzz_sse if target == "sse" else body_fuzzer(target),
    )
    atheris.Fuzz()
