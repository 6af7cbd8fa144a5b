"""Whatever valid reply llama-server alone lets a model write, chatsieve lets through unchanged.

The model holds each reply as one token, so it comes out only if the grammar in force allows it. The
replies are seeded: prose in several scripts, and calls as the model's template writes them, with
awkward keys and values and with JSON spelt in different ways. All of those must get through. A call
with odd blank space between its tags must get through wherever it does without the proxy.
"""

import json
import random
from functools import partial

import jinja2
import pytest

from tests.support import models
from tests.support.formats import first, write_call
from tests.support.model_file import serve
from tests.support.models import template
from tests.support.parse import TABLE
from tests.support.tiny_model import write_talker
from tests.support.web import chat

_RAW = "{{ v if v is string else v | tojson }}"
_TAG = "]<]minimax[>["
PYTHONIC = models.HERMES._replace(
    dialect="pythonic",
    template=template(
        "<|tool_call_start|>[{{ name }}({% for k, v in args.items() %}{{ k }}={{ v | tojson }}"
        "{{ '' if loop.last else ', ' }}{% endfor %})]<|tool_call_end|>",
        "<|im_end|>",
    ),
)
CDATA = models.HERMES._replace(
    dialect="minicpm5",
    template=template(
        '<function name="{{ name }}">{% for k, v in args.items() %}<param name="{{ k }}">'
        "{% if v is string and ('<' in v or '&' in v) %}<![CDATA[{{ v }}]]>"
        f"{{% else %}}{_RAW}{{% endif %}}</param>{{% endfor %}}</function>",
        "<|im_end|>",
    ),
)
ELEMENTS = models.HERMES._replace(
    dialect="minimax-m3",
    template="{% macro xml(v) %}{% if v is mapping %}{% for k, x in v.items() %}"
    "TAG<{{ k }}>{{ xml(x) }}TAG</{{ k }}>{% endfor %}{% elif v is string %}{{ v }}"
    "{% elif v is sequence %}{% for x in v %}TAG<item>{{ xml(x) }}TAG</item>{% endfor %}"
    "{% else %}{{ v | tojson }}{% endif %}{% endmacro %}".replace("TAG", _TAG)
    + template(
        f'{_TAG}<tool_call>\n{_TAG}<invoke name="{{{{ name }}}}">{{{{ xml(args) }}}}'
        f"{_TAG}</invoke>\n{_TAG}</tool_call>",
        "<|im_end|>",
        opening="",
        thought="",
    ),
)
MODELS = [
    *(models.HERMES, models.LLAMA3, models.KIMI, models.MISTRAL, models.HARMONY),
    *(models.GLM, models.QWEN_XML, CDATA, ELEMENTS, models.GEMMA, PYTHONIC),
]
PARAMETERS = {
    "type": "object",
    "properties": {
        "text": {"type": "string"},
        "url": {"type": "string", "format": "uri"},
        "count": {"type": "integer", "maximum": 100},
        "ratio": {"type": "number"},
        "mode": {"type": "string", "enum": ["a<b", "café"]},
        "tags": {"type": "array", "items": {"type": "string"}},
        "files": {"type": "object", "additionalProperties": {"type": "integer"}},
    },
    "required": ["text"],
}
WORDS = [
    *("Das Tag öffnet", "使用标签。", "これは例です", "Привет, мир!", "مرحبا", "नमस्ते", "😀"),
    *("José", "a < b && c", "(twice)", "[1]", "| a | b |", '"quoted"', "it's", "C:\\new", "{x}"),
    *("`code`", "one\ntwo", "\n\n- item", "\n```py\nx = 1\n```\n", "<b>bold</b>", "a\tb", "1."),
]
KEYS = [".env", "*.py", "a b", "é", "Content-Type", "#1", "$ref"]


def words(seeded, more=()):
    return " ".join(seeded.choices([*WORDS, *more], k=seeded.randint(1, 5))).strip()


def arguments_of(seeded):
    optional = {
        "url": seeded.choice(["https://a.org/?b=1&c=2", "http://[::1]:80/x"]),
        "count": seeded.randint(-5, 100),
        "ratio": seeded.choice([0.5, -2, 1e-07]),
        "mode": seeded.choice(["a<b", "café"]),
        "tags": [words(seeded) for _ in range(seeded.randint(1, 2))],
        "files": dict.fromkeys(seeded.sample(KEYS, 2), 1),
    }
    return {"text": words(seeded)} | {k: v for k, v in optional.items() if seeded.random() < 0.4}


def written_call(model, name, arguments, seeded):
    """The call as the model's template renders it, with its JSON in a seeded style."""
    layout = seeded.choice(
        [{}, {}, {"indent": 2}, {"separators": (",", ":")}, {"separators": (", ", " : ")}]
    )
    as_json = partial(json.dumps, ensure_ascii=seeded.random() < 0.2, **layout)
    if model.dialect == "harmony":
        return model.call.partition("{")[0].replace("read_file", name) + as_json(arguments)
    if model.dialect == "gemma4":  # whose strings and keys are never JSON's, at any depth
        return write_call(TABLE.named("gemma4"), name, arguments)
    engine = jinja2.Environment()
    engine.filters["tojson"] = as_json
    call_id = f"functions.{name}:0" if model.dialect == "kimi-k2" else "a1b2c3d4e"
    call = {"id": call_id, "function": {"name": name, "arguments": arguments}}
    message = {"role": "assistant", "content": "HERE", "tool_calls": [call]}
    turn = engine.from_string(model.template).render(messages=[message])
    return turn.partition("HERE")[2].removesuffix(model.eos)


def replies(model):
    """Each raw reply, with its content and calls, and whether it is spaced as in the template."""
    dialect, seeded = TABLE.named(model.dialect), random.Random(model.dialect)
    opener = first(dialect.section_open or dialect.call_open)
    quoted = [f"Use `{opener}`."] * bool(opener)
    for _ in range(8):
        prose = "So " + words(seeded, quoted)
        yield dialect.before_content + prose, ((prose, []), True)
    for number in range(12):
        name, arguments = seeded.choice(["save", "mcp__fs__save-as"]), arguments_of(seeded)
        call = written_call(model, name, arguments, seeded)
        prose = "好的。" if number % 4 == 0 and opener and dialect.bare == "never" else ""
        expected = prose, [(name, arguments)]
        yield prose + call, (expected, True)
        tags = (
            dialect.call_close + dialect.section_close + getattr(dialect.formats[0], "key_open", ())
        )
        if tag := next((each for each in seeded.sample(tags, len(tags)) if each in call), ""):
            blank = seeded.choice([" ", "\n\n", "\n    ", "\t", "\r\n"])
            yield prose + call.replace(tag, blank + tag), (expected, False)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.dialect)
def test_what_the_server_alone_lets_through(model, tmp_path, keep, start_proxy):
    wanted = dict(replies(model))
    wants = write_talker(tmp_path / "model.gguf", list(wanted), model.template, model.eos)
    server = keep(serve(tmp_path / "model.gguf"))
    proxy = start_proxy(server, "--dialect", model.dialect)
    tools = [
        {"type": "function", "function": {"name": name, "parameters": PARAMETERS, "strict": strict}}
        for name, strict in (("save", False), ("mcp__fs__save-as", True))
    ]
    request = {"tools": tools, "temperature": 0, "chat_template_kwargs": {"enable_thinking": False}}
    for raw, (expected, is_usual) in wanted.items():
        reply = chat(proxy, **request | wants[raw])
        if (reply.content, reply.parsed_calls) != expected:
            alone = chat(server, **request | wants[raw])
            assert not is_usual and (alone.content.strip(), alone.parsed_calls) != expected, raw
