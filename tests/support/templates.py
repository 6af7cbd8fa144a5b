"""Small chat templates of every format, with markers of the caller's choosing, and their engine."""

import json
import re

import jinja2.sandbox

from proxy.formats import detection
from proxy.jsonio import load_object
from proxy.parsing.options import Options
from proxy.parsing.parser import Parser
from proxy.parsing.result import assemble
from tests.support.parse import TABLE

# In these, «word» is a marker and «/word» its closer. `c` is a call, and `calls` a turn's calls.
PAIRS = "{% for k, v in c.arguments.items() %}PAIR{% endfor %}"
VALUE = "{{ v if v is string else v|tojson }}"
OBJECT = '{"name": "{{ c.name }}", "arguments": {{ c.arguments|tojson }}}'


def each(call, between=""):
    return f"{{% for c in calls %}}{call}{{{{ {between!r} if not loop.last }}}}{{% endfor %}}"


def pairs(pair):
    return PAIRS.replace("PAIR", pair.replace("VALUE", VALUE))


def literals(pair):
    return pairs(pair + "{{ ', ' if not loop.last }}")


CALLS = {
    "object": each(f"«call»\n{OBJECT}\n«/call»", "\n"),
    "object, no closer": each(f"«call»{OBJECT}"),
    "object, own keys": each(
        '«call»{"input": {{ c.arguments|tojson }}, "do": "{{ c.name }}"}«/call»'
    ),
    "object, nested": each(f'«call»{{"type": "function", "function": {OBJECT}}}«/call»'),
    "object, name as key": each('«call»{"{{ c.name }}": {{ c.arguments|tojson }}}«/call»'),
    "objects in a section": "«all»" + each(f"«call»{OBJECT}«/call»") + "«/all»",
    "objects on lines": "«all»\n" + each(OBJECT, "\n") + "\n«/all»",
    "list": "«all»[" + each(OBJECT, ", ") + "]«/all»",
    "list, no closer": "«all»[" + each(OBJECT, ", ") + "]",
    "name and JSON": each("«call»{{ c.name }}«args»{{ c.arguments|tojson }}«/call»"),
    "name, id and JSON": each("«call»{{ c.name }}«id»{{ c.id }}«args»{{ c.arguments|tojson }}"),
    "name and fenced JSON": "«all»"
    + each("«call»{{ c.name }}\n```json\n{{ c.arguments|tojson }}\n```«/call»", "\n")
    + "«/all»",
    "numbered name": "«all»"
    + each("«call»tools.{{ c.name }}:{{ loop.index0 }}«args»{{ c.arguments|tojson }}«/call»")
    + "«/all»",
    "keys and values": each(
        "«call»{{ c.name }}\n" + pairs("«key»{{ k }}«/key»\n«value»VALUE«/value»\n") + "«/call»"
    ),
    "framed values": each(
        "«all»\n<run={{ c.name }}>\n" + pairs("<with={{ k }}>\nVALUE\n</with>\n") + "</run>\n«/all»"
    ),
    "attributes": "«all»\n"
    + each('<run tool="{{ c.name }}">' + pairs('<with key="{{ k }}">VALUE</with>') + "</run>\n")
    + "«/all»",
    "typed attributes": "«all»"
    + each(
        '<run tool="{{ c.name }}" n="{{ loop.index }}">'
        + pairs('<with key="{{ k }}" raw="{{ "yes" if v is string else "no" }}">VALUE</with>')
        + "</run>"
    )
    + "«/all»",
    "wrapped pairs": "«all»"
    + each(
        "«call»{{ c.name }}«/name»{% if c.arguments %}\n«args»"
        + pairs("«key»{{ k }}«value»VALUE«/value»")
        + "«/args»{% endif %}\n«/call»"
    )
    + "«/all»",
    "id, name and JSON": "«all»"
    + each("«call»{{ c.id }}«name»{{ c.name }}«args»{{ c.arguments|tojson }}«/call»"),
    "quoted lines": each(
        '<run tool="{{ c.name }}">'
        + pairs(
            '<with key="{{ k }}">{% if v is string and "\\n" in v %}«quote»{{ v }}«/quote»'
            "{% else %}VALUE{% endif %}</with>"
        )
        + "</run>"
    ),
    "elements": "{% macro xml(v) %}{% if v is mapping %}"
    "{% for k, x in v.items() %}«key»<{{ k }}>{{ xml(x) }}«key»</{{ k }}>{% endfor %}"
    "{% elif v is string %}{{ v }}{% elif v is sequence %}"
    "{% for x in v %}«key»<li>{{ xml(x) }}«key»</li>{% endfor %}"
    "{% else %}{{ v|tojson }}{% endif %}{% endmacro %}«key»<calls>\n"
    + each('«key»<run tool="{{ c.name }}">{{ xml(c.arguments) }}«key»</run>\n')
    + "«key»</calls>",
    "python": "«all»["
    + each("{{ c.name }}(" + literals("{{ k }}={{ v|tojson }}") + ")", ", ")
    + "]«/all»",
    "braces": each(
        "{% set quote %}«quote»{% endset %}«call»run:{{ c.name }}{ "
        + literals("{{ k }}:{{ quote ~ v ~ quote if v is string else v|tojson }}")
        + "}«/call»"
    ),
}

# What comes before an answer or calls, and what ends the generation prompt.
THOUGHT = "«plan»{{ m.reasoning_content }}«/plan»"
REASONING = {
    "none": ("", ""),
    "in history": (f"{{% if m.reasoning_content %}}{THOUGHT}{{% endif %}}", ""),
    "always open": (THOUGHT, "«plan»"),
    "switched": ("«/plan»", "{% if enable_thinking is false %}«/plan»{% else %}«plan»{% endif %}"),
    "empty when off": ("", "{% if enable_thinking is false %}«plan»\n\n«/plan»{% endif %}"),
}

TURNS = """\
{% if tools %}«turn»system
{{ tools|tojson }}INSTRUCTION«bye»{% endif %}
{%- for m in messages %}«turn»{{ m.role }}
{% if m.role == "assistant" %}LEAD{% endif %}{{ m.content }}
{%- if m.tool_calls %}{% set calls = m.tool_calls %}CALLS{% endif %}«bye»
{% endfor %}«turn»assistant
PROMPT"""

CHANNELS = """\
{% for m in messages %}
{%- if m.role != "assistant" %}«turn»{{ m.role }}«says»{{ m.content }}«over»{% else %}
{%- if m.reasoning_content %}«turn»assistant«on»plans«says»
{{- m.reasoning_content }}«over»{% endif %}
{%- for c in m.tool_calls %}«turn»assistant for=tools.{{ c.name }}«on»work json«says»
{{- c.arguments|tojson }}{% if loop.last %}«run»{% else %}«over»{% endif %}
{%- else %}«turn»assistant«on»reply«says»{{ m.content }}«over»{% endfor %}
{%- endif %}{% endfor %}«turn»assistant"""

# A reply of several messages, where a call's message begins with the tool's name.
MESSAGES = """\
{% for m in messages %}
{%- if m.role != "assistant" %}«turn»{{ m.role }}«says»{{ m.content }}«bye»{% else %}
{%- if m.reasoning_content %}«turn»assistant for=me«says»{{ m.reasoning_content }}«over»{% endif %}
{%- for c in m.tool_calls %}«turn»assistant for={{ c.name }}«says»«call»OBJECT«/call»
{%- if loop.last %}«bye»{% else %}«over»{% endif %}
{%- else %}«turn»assistant for=you«says»{{ m.content }}«bye»{% endfor %}
{%- endif %}{% endfor %}«turn»assistant""".replace("OBJECT", OBJECT)


def xml(word):
    return f"<{word}>"


def template(calls="", reasoning="none", instruction="", spell=xml):
    lead, prompt = REASONING[reasoning]
    parts = {"CALLS": calls, "LEAD": lead, "PROMPT": prompt, "INSTRUCTION": instruction}
    return spelled(re.sub("|".join(parts), lambda found: parts[found[0]], TURNS), spell)


def spelled(text, spell):
    return re.sub("«(/?[a-z]+)»", lambda found: spell(found[1]), text)


def refuse(message):
    raise jinja2.TemplateError(message)


ENGINE = jinja2.sandbox.SandboxedEnvironment()
ENGINE.filters["tojson"] = lambda value: json.dumps(value, ensure_ascii=False)
ENGINE.globals["raise_exception"] = refuse


def render(compiled, request):
    def flat(call):
        function = call["function"]
        return call | function | {"arguments": json.loads(function["arguments"])}

    messages = [
        message | {"tool_calls": [flat(call) for call in message.get("tool_calls", [])]}
        for message in request["messages"]
    ]
    switches = request.get("chat_template_kwargs", {})
    try:
        return compiled.render(request | switches | {"messages": messages})
    except jinja2.TemplateError:
        return None


def detect(source, eos="", named=None, shows_source=True, table=TABLE):
    compiled = ENGINE.from_string(source)
    renderings = {name: render(compiled, probe) for name, probe in detection.PROBES.items()}
    return detection.detect(table, renderings, source * shows_source, eos, named)


# A conversation that detection has never seen.
PARAMETERS = {
    "forecast": {
        "type": "object",
        "properties": {
            "city": {"type": "string"},
            "days": {"type": "integer"},
            "units": {"type": "array", "items": {"type": "string"}},
        },
    },
    "clock": {"type": "object", "properties": {}},
}
MADE = [("forecast", {"city": "St Ives", "days": 3, "units": ["knots", "mm"]}), ("clock", {})]
QUESTION = {"role": "user", "content": "Weather?"}


def turn(calls=MADE, **fields):
    made = [
        {
            "id": f"a1b2c3d4{at}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments)},
        }
        for at, (name, arguments) in enumerate(calls)
    ]
    return {"role": "assistant", "content": "", "tool_calls": made} | fields


def read(row, text, starts_in="content"):
    parser = Parser(row, Options(starts_in=starts_in, tools=PARAMETERS))
    result = assemble(parser.feed(text) + parser.finish("stop"))
    calls = [(call.name, load_object(call.arguments)) for call in result.calls]
    return result.reasoning, result.content, calls
