"""Rows are derived from templates, and then judged on a conversation that they have not seen."""

import tomllib

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from proxy.formats import detection
from proxy.formats.table import Table, fields_of
from tests.support import templates
from tests.support.parse import TABLE
from tests.support.templates import CALLS, MADE, OBJECT, detect, each, read, template, turn, xml

STYLES = [
    *("<{}>", "<|{}|>", "[{}]", "<｜{}｜>", "<x:{}>", "<<{}>>", "[[{}]]", "⟦{}⟧", "◁{}▷"),
    *("%%{}%%", "<|go|>{}<|so|>"),
]
WORDS = [
    *("all", "call", "args", "id", "name", "key", "value", "quote"),
    *("plan", "turn", "bye", "says", "over", "on", "run"),
]


@st.composite
def spellings(draw):
    style = draw(st.sampled_from(STYLES))
    closer = draw(st.sampled_from(["/{}", "end_{}", "{}_end"]))
    word = st.text("abXY_", min_size=2, max_size=9).map("z{}".format)
    names = draw(st.lists(word, min_size=len(WORDS), max_size=len(WORDS), unique=True))
    renamed = dict(zip(WORDS, names, strict=True))

    def spell(word):
        name = renamed[word.lstrip("/")]
        return style.format(closer.format(name) if word[0] == "/" else name)

    return spell


def check_calls_and_reasoning(form, reasoning, spell, shows_source):
    found = detect(template(CALLS[form], reasoning, spell=spell), shows_source=shows_source)
    assert (found.dialect.name, found.is_derived, found.reads_calls) == ("derived", True, True)
    assert not found.history_as_text
    only_calls = "{% set calls = messages[0].tool_calls %}" + CALLS[form] + "«bye»"
    calls = templates.ENGINE.from_string(templates.spelled(only_calls, spell))
    text = templates.render(calls, {"messages": [turn()]})
    assert read(found.dialect, text) == (None, None, MADE)
    assert read(found.dialect, "Sunny." + spell("bye")) == (None, "Sunny.", [])
    if reasoning == "none":
        assert found.reasons is (False if shows_source else None)
    else:
        assert found.reasons
        assert read(found.dialect, f"{spell('plan')}Hm.{spell('/plan')}{text}") == (
            "Hm.",
            None,
            MADE,
        )
        opens = reasoning in ("always open", "switched")
        assert found.dialect.starts_in == ("think" if opens else "content")


@pytest.mark.parametrize("form", CALLS)
def test_each_format_is_derived(form):
    check_calls_and_reasoning(form, "in history", xml, True)


@settings(max_examples=60, phases=[Phase.generate])
@given(
    st.sampled_from(list(CALLS)),
    st.sampled_from(list(templates.REASONING)),
    spellings(),
    st.booleans(),
)
def test_any_markers_are_derived(form, reasoning, spell, shows_source):
    check_calls_and_reasoning(form, reasoning, spell, shows_source)


@settings(max_examples=15)
@given(spellings().filter(lambda spell: "<|go|>" not in spell("on")))
def test_headers_that_route_messages_are_derived(spell):
    row = detect(templates.spelled(templates.CHANNELS, spell)).dialect
    text = "«on»plans«says»Hm.«over»«turn»assistant«on»work for=tools.clock«says»{}«run»"
    assert read(row, templates.spelled(text, spell)) == ("Hm.", None, [("clock", {})])
    assert read(row, templates.spelled("«on»reply«says»Sunny.", spell)) == (None, "Sunny.", [])


@settings(max_examples=15, phases=[Phase.generate])
@given(spellings().filter(lambda spell: "<|go|>" not in spell("on")))
def test_messages_that_announce_their_calls_are_derived(spell):
    row = detect(templates.spelled(templates.MESSAGES, spell), spell("bye")).dialect
    call = '«over»«turn»assistant for=clock«says»«call»{"name": "clock", "arguments": {}}«/call»'
    text = f" for=me«says»Hm.«over»«turn»assistant for=you«says»So.{call}{call}«bye»"
    assert read(row, templates.spelled(text, spell)) == ("Hm.", "So.", [("clock", {})] * 2)


def test_a_prompt_that_writes_the_first_opener():
    calls = each("=>{{ c.name }}\n{{ c.arguments|tojson }}")
    lead = "{% if m.content %}=>everyone\n{% endif %}"
    source = template(calls).replace('"assistant" %}', '"assistant" %}' + lead) + "=>"
    row = detect(source).dialect
    assert read(row, "clock\n{}=>clock\n{}<bye>") == (None, None, [("clock", {})] * 2)
    assert read(row, "everyone\nx => everyone\nelse") == (None, "x => everyone\nelse", [])


def test_an_opener_that_only_the_instruction_shows():
    told = '{% raw %}Write functools[{"name": NAME, "arguments": {}}] to call.{% endraw %}'
    assert detect(template(each(OBJECT, ","), instruction=told)).dialect.name == "phi4-mini"
    assert detect(template(each(OBJECT, ","))).dialect.bare == "start"


def test_a_template_that_refuses_two_calls_or_long_ids():
    fussy = '{% if calls[1] or calls[0].id|length != 9 %}{{ raise_exception("no") }}{% endif %}'
    row = detect(template(fussy + CALLS["object"])).dialect
    assert (row.call_open, row.call_close, row.ids) == (("<call>",), ("</call>",), "nine")


@pytest.mark.parametrize("result_header", ["", "{{ m.name }} returns {{ m.tool_call_id }}: "])
@pytest.mark.parametrize("name", ["kimi-k2", "derived"])
def test_a_template_that_prints_the_id_in_place_of_the_name(name, result_header):
    kimi = {"all": "s_section_begin", "call": "_begin", "args": "_argument_begin"}
    kimi |= {"/call": "_end", "/all": "s_section_end"}

    def spell(word):
        return f"<|tool_call{kimi[word]}|>" if name == "kimi-k2" and word in kimi else xml(word)

    calls = "«all»" + each("«call»{{ c.id }}«args»{{ c.arguments|tojson }}«/call»") + "«/all»"
    source = template(calls, spell=spell).replace(
        "{{ m.content }}",
        f"{{% if m.role == 'tool' %}}{result_header}{{% endif %}}{{{{ m.content }}}}",
    )
    row = detect(source).dialect
    assert (row.name, row.ids, row.usual_prefix) == (name, "numbered", "functions.")
    text = templates.spelled("«all»«call»functions.clock:7«args»{}«/call»«/all»", spell)
    assert read(row, text) == (None, None, [("clock", {})])


def test_a_template_that_trims_values():
    calls = CALLS["keys and values"].replace("v if v is", "v|trim if v is")
    assert fields_of(detect(template(calls)).dialect)["value_close"] == ["</value>"]


def test_a_row_that_misreads_nested_values_is_not_accepted():
    calls = CALLS["keys and values"].replace("v|tojson", "v|tojson|replace(',', ' and')")
    assert not detect(template(calls)).reads_calls


def test_blank_space_that_a_template_leaks_does_not_count():
    source = template(CALLS["object"]).replace("<turn>assistant", "  <turn>assistant\n")
    assert detect(source).dialect.call_open == ("<call>",)


def test_pages_of_instructions_after_the_question_change_nothing():
    source = template(CALLS["object"], "switched")
    wordy = source.replace(
        "{{ m.content }}", "{{ m.content }}{{ ' Be <good>.' * 9999 * loop.first }}"
    )
    assert detect(wordy).dialect == detect(source).dialect


HERMES = each(f"<tool_call>\n{OBJECT}\n</tool_call>")


def chatml(word):
    return {"turn": "<|im_start|>", "bye": "<|im_end|>"}.get(word) or xml(word)


def test_a_built_in_row_that_fits_is_left_alone():
    found = detect(template(HERMES, spell=chatml), "<|im_end|>")
    why = "detected from the model's chat template"
    assert found == detection.Detection(TABLE.named("hermes"), why, reasons=False)


def test_the_name_breaks_a_tie_and_no_more():
    source = template(HERMES, spell=chatml)
    assert detect(source, named=TABLE.named("trinity")).dialect.name == "trinity"
    assert detect(source, named=TABLE.named("glm")).dialect.name == "hermes"


def test_a_built_in_row_is_completed():
    found = detect(template(HERMES, "switched"))
    assert (found.dialect.name, found.is_derived) == ("hermes", True)
    assert read(found.dialect, "Hm.</plan>Sunny.<bye>", "think") == ("Hm.", "Sunny.", [])


def test_a_built_in_row_does_not_pass_with_an_unknown_wrapper_left_over():
    row = detect(template(f"«all»{HERMES}«/all»")).dialect
    assert (row.name, row.section_open) == ("derived", ("<all>",))


def test_the_variant_that_the_template_writes_comes_first():
    old_mistral = detect(template("[TOOL_CALLS][" + each(OBJECT, ", ") + "]")).dialect
    assert (old_mistral.name, old_mistral.body[0]) == ("mistral", "json-object")
    assert old_mistral.call_list
    olmo = (
        CALLS["python"]
        .replace("«all»[", "<function_calls>")
        .replace("]«/all»", "</function_calls>")
    )
    row = detect(template(olmo)).dialect
    assert (row.name, row.call_open[0], row.call_list) == ("pythonic", "<function_calls>", False)


@pytest.mark.parametrize(
    "instruction, reply",
    [
        (
            'Call within <do></do> tags:\n<do>\n{"name": <name>, "arguments": <json>}\n</do>',
            '<do>{"name": "clock", "arguments": {}}</do>',
        ),
        (
            'Write [DO][{"tool": "NAME", "input": {"a": 1}}, ...][/DO] to call.',
            '[DO][{"tool": "clock", "input": {}}][/DO]',
        ),
        (
            "Reply with <|do|> followed by a JSON list.",
            '<|do|>[{"name": "clock", "arguments": {}}]',
        ),
        ('Like so: <do=example_function_name>{"a": "b"}</do>', "<do=clock>{}</do>"),
        ("Like so: <do>[func_name(a=1)]</do>", "<do>[clock()]</do>"),
        (
            "Like so:\n<all>\n<do=tool_name>\n<with=param_1>\nvalue_1\n</with>\n</do>\n</all>\nGo.",
            "<all><do=clock></do></all>",
        ),
    ],
)
def test_the_format_is_found_from_an_instruction(instruction, reply):
    source = template(instruction="\n{% raw %}" + instruction + "{% endraw %}")
    found = detect(source)
    assert found.history_as_text and found.shows_results
    assert read(found.dialect, reply + "<bye>") == (None, None, [("clock", {})])
    (earlier,) = detection.calls_as_text([turn()], found.dialect)
    assert read(found.dialect, earlier["content"]) == (None, None, MADE)


@pytest.mark.parametrize("name", [name for name, row in TABLE.dialects.items() if not row.router])
def test_calls_that_are_written_as_text_read_back(name):
    (earlier,) = detection.calls_as_text([turn()], TABLE.named(name))
    assert read(TABLE.named(name), earlier["content"]) == (None, None, MADE)


def test_results_stay_visible_and_earlier_turns_stay_the_same():
    row = TABLE.named("hermes")
    results = [{"role": "tool", "tool_call_id": "a", "content": text} for text in ("Wet.", "Noon.")]
    history = [templates.QUESTION, turn(content="Let me see."), *results]
    written = detection.calls_as_text(history, row)
    assert written[1]["content"].startswith('Let me see.\n<tool_call>\n{"name": "forecast", ')
    assert written[2:] == [{"role": "user", "content": "Wet.\nNoon."}]
    assert detection.calls_as_text([*history, turn(), *results], row)[:3] == written
    assert detection.calls_as_text(history, row, keep_results=True)[2:] == results


def test_the_last_resort_splits_off_reasoning_and_the_stop_token():
    found = detect(template(reasoning="empty when off"))
    assert not (found.reads_calls or found.history_as_text)
    assert read(found.dialect, "<plan>Hm.</plan>Sunny.<bye>") == ("Hm.", "Sunny.", [])


def test_a_closer_that_only_the_source_shows():
    source = template().replace("m.content", "m.content.split('<done>')[-1]") + "<plan>"
    assert read(detect(source).dialect, "Hm.<done>Sunny.", "think") == ("Hm.", "Sunny.", [])


def test_a_closer_that_only_an_empty_block_in_the_source_shows():
    source = template() + "{{ '<|plan|>\\n\\n<|done|>' if own_switch else '<|plan|>' }}"
    assert read(detect(source).dialect, "Hm.<|done|>Sunny.", "think") == ("Hm.", "Sunny.", [])


def test_with_nothing_known_there_is_no_row():
    nothing = dict.fromkeys(detection.PROBES)
    assert detection.detect(TABLE, nothing, "", "", None).dialect is None
    assert detection.detect(TABLE, nothing, "", "", TABLE.named("glm")).dialect == TABLE.named(
        "glm"
    )


def loaded(section):
    rows = tomllib.loads(section)["dialects"]
    return Table(rows).named(next(iter(rows)))


@pytest.mark.parametrize(
    "source",
    [
        template(CALLS["typed attributes"], "switched"),
        template(CALLS["braces"], "in history", spell=lambda word: f"<\"'\\{word}\x7f\t😀｜>"),
        template("<tool_calls>" + each(OBJECT, "\n") + "</tool_calls>", "always open"),
        templates.spelled(templates.CHANNELS, xml),
    ],
    ids=["derived", "awkward markers", "changed built-in row", "channels"],
)
def test_a_row_loads_back_from_its_toml(source):
    found = detect(source)
    assert found.reads_calls and loaded(detection.as_toml(found.dialect)) == found.dialect


def test_pages_of_text_are_no_marker():
    pages = "<Be good.>" * 999
    assert not detect(template(each(f"{pages}«call»{OBJECT}«/call»"))).reads_calls
    source = template(CALLS["object"], "in history").replace("</plan>", f"</plan>{pages}")
    assert max(map(len, detect(source).dialect.markers)) <= 200
