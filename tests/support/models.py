"""Small chat templates in several families' formats, each with the replies of a tool loop."""

from typing import NamedTuple

_SKELETON = """\
{%- if tools %}@system: {{ tools | tojson }}END{% endif %}
{%- for m in messages %}
{%- if m.role == 'system' and not loop.first %}{{ raise_exception('late system') }}{% endif %}
{{- '@' + m.role + ':\\n' }}
{%- if m.role == 'assistant' %}THOUGHT{% endif %}{{ m.content or '' }}
{%- for c in m.tool_calls or [] %}{% set name = c.function.name %}\
{% set args = c.function.arguments %}CALL{% endfor %}END
{%- endfor %}
{%- if add_generation_prompt %}{{ '@assistant:\\n' }}OPENING{% endif %}"""
_SWITCHED = "{% if enable_thinking %}<think>{% else %}<think></think>{% endif %}"
_THOUGHT = "<think>{{ m.reasoning_content or '' }}</think>"
_THINK = ["<think>", "</think>"]
_RAW = "{{ v if v is string else v | tojson }}"
_JSON = '{"path": "é.py", "limit": 40}'


class Model(NamedTuple):
    dialect: str
    template: str
    markers: list[str]
    eos: str
    call: str
    answer: str = "It adds."
    thought: str = "Look.</think>"
    control: bool = False


def template(call, end, opening=_SWITCHED, thought=_THOUGHT):
    text = _SKELETON.replace("THOUGHT", thought).replace("OPENING", opening).replace("END", end)
    return text.replace("%}CALL{%", "%}" + call + "{%")


_KEYED = (
    "<tool_call>{{ name }}{% for k, v in args.items() %}<arg_key>{{ k }}</arg_key>"
    f"<arg_value>{_RAW}</arg_value>{{% endfor %}}</tool_call>"
)
_TOOL_CALL = [*_THINK, "<tool_call>", "</tool_call>"]
LAGUNA = Model(
    "laguna",
    template(_KEYED, "</assistant>"),
    [*_TOOL_CALL, "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"],
    "</assistant>",
    "<tool_call>read_file<arg_key>path</arg_key><arg_value>é.py</arg_value>"
    "<arg_key>limit</arg_key><arg_value>40</arg_value></tool_call>",
)
GLM = LAGUNA._replace(dialect="glm", template=template(_KEYED, "<|user|>"), eos="<|user|>")
HERMES = Model(
    "hermes",
    template(
        '<tool_call>\n{"name": "{{ name }}", "arguments": {{ args | tojson }}}\n</tool_call>',
        "<|im_end|>",
    ),
    _TOOL_CALL,
    "<|im_end|>",
    f'<tool_call>\n{{"name": "read_file", "arguments": {_JSON}}}\n</tool_call>',
)
QWEN_XML = HERMES._replace(
    dialect="qwen-xml",
    template=template(
        "{{ '<tool_call>\\n<function=' + name + '>\\n' }}{% for k, v in args.items() %}"
        f"<parameter={{{{ k }}}}>\n{_RAW}\n</parameter>\n{{% endfor %}}</function>\n</tool_call>",
        "<|im_end|>",
    ),
    call="<tool_call>\n<function=read_file>\n<parameter=path>\né.py\n</parameter>\n"
    "<parameter=limit>\n40\n</parameter>\n</function>\n</tool_call>",
)
_KIMI = [f"<|tool_call{tag}|>" for tag in ("s_section_begin", "_begin", "_argument_begin", "_end")]
_KIMI.append("<|tool_calls_section_end|>")
KIMI = Model(
    "kimi-k2",
    template("{}{}{{{{ c.id }}}}{}{{{{ args | tojson }}}}{}{}".format(*_KIMI), "<|im_end|>"),
    [*_THINK, *_KIMI],
    "<|im_end|>",
    "{}{}functions.read_file:0{}{json}{}{}".format(*_KIMI, json=_JSON),
    control=True,
)
MISTRAL = Model(
    "mistral",
    template(
        "{% if c.id | length != 9 %}{{ raise_exception('ids have nine characters') }}{% endif %}"
        "[TOOL_CALLS]{{ name }}[CALL_ID]{{ c.id }}[ARGS]{{ args | tojson }}",
        "</s>",
        opening="",
        thought="",
    ),
    ["[THINK]", "[/THINK]", "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"],
    "</s>",
    f"[TOOL_CALLS]read_file[ARGS]{_JSON}",
    thought="[THINK]Look.[/THINK]",
    control=True,
)
GEMMA = Model(
    "gemma4",
    template(
        "<|tool_call>call:{{ name + '{' }}{% for k, v in args.items() %}{{ k }}:"
        '{% if v is string %}<|"|>{{ v }}<|"|>{% else %}{{ v | tojson }}{% endif %}'
        "{{ '' if loop.last else ',' }}{% endfor %}}<tool_call|>",
        "<turn|>",
        opening="<|channel>thought\n{% if not enable_thinking %}<channel|>{% endif %}",
        thought="",
    ),
    ["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", '<|"|>'],
    "<turn|>",
    '<|tool_call>call:read_file{path:<|"|>é.py<|"|>,limit:40}<tool_call|>',
    thought="Look.<channel|>",
)
LLAMA3 = Model(
    "llama3",
    template('{"name": "{{ name }}", "parameters": {{ args | tojson }}}', "<|eot_id|>", "", ""),
    [],
    "<|eot_id|>",
    f'{{"name": "read_file", "parameters": {_JSON}}}',
    thought="",
)
HARMONY = Model(
    "harmony",
    "{% if tools %}<|start|>developer<|message|>{{ tools | tojson }}<|end|>{% endif %}"
    "{% for m in messages %}<|start|>{{ m.role }}{% if m.tool_calls %}"
    "{% set f = m.tool_calls[0].function %} to=functions.{{ f.name }}<|channel|>commentary json"
    "<|message|>{{ f.arguments | tojson }}<|call|>{% else %}<|message|>{{ m.content }}<|end|>"
    "{% endif %}{% endfor %}{% if add_generation_prompt %}<|start|>assistant{% endif %}",
    ["<|start|>", "<|channel|>", "<|message|>", "<|constrain|>", "<|end|>", "<|call|>"],
    "<|return|>",
    f"<|channel|>commentary to=functions.read_file <|constrain|>json<|message|>{_JSON}",
    "<|channel|>final<|message|>It adds.",
    "<|channel|>analysis<|message|>Look.<|end|><|start|>assistant",
    control=True,
)
NO_TOOLS = HERMES._replace(
    dialect="generic",
    template="{% for m in messages %}{% if m.role == 'tool' %}{{ raise_exception('no tools') }}"
    "{% endif %}@{{ m.role }}: {{ m.content }}\n{% endfor %}@assistant:",
    markers=[],
    thought="",
)
