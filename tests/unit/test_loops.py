import random

import pytest

from proxy.generation.loops import LoopDetector

WORDS = ["the", "row", "list", "count", "again", "maybe", "four", "pears", "so", "check", "wait"]


def prose(size, seed=0):
    pick = random.Random(seed)
    text = ""
    while len(text) < size:
        text += " ".join(pick.choices(WORDS, k=pick.randint(4, 12))).capitalize() + ". "
    return text


def found_at(text, piece=5):
    detector = LoopDetector()
    steps = range(0, len(text), piece)
    return next((at + piece for at in steps if detector.feed(text[at : at + piece])), None)


@pytest.mark.parametrize(
    "cycle",
    [
        "Wait. ",
        "wait, no, ",
        "let me see ",
        "- check the file\n",
        "等等，让我再检查一下。",
        "ちょっと待って、",
        "Подожди, проверю ещё раз. ",
        "रुको, मैं फिर से जाँचता हूँ। ",
        "انتظر، دعني أتحقق مرة أخرى. ",
        "เดี๋ยวก่อนขอตรวจสอบอีกครั้ง ",
        'The user said "four", so a[0] is "4". ',
        "Let me list them:\n| a | b |\n|---|---|\n| 1 | 2 |\n",
        prose(300, seed=1) + "\n\n",
        prose(1200, seed=2),
    ],
    ids=lambda cycle: cycle[:12],
)
@pytest.mark.parametrize("piece", [1, 7, 300])
def test_a_cycle_is_found_within_a_few_thousand_characters(cycle, piece):
    lead = prose(20_000)
    assert (
        len(lead) + 2000 < found_at(lead + cycle * (6000 // len(cycle)), piece) < len(lead) + 4500
    )


@pytest.mark.parametrize(
    ("lead", "item"),
    [
        ("", "-"),
        ("", "=-"),
        ("", "ACGT"),
        ("", "0. "),
        ("[", "0, "),
        ("[", "null, "),
        ("[", "true, false, "),
        ("[", '"New York", '),
        ("[", '"好的。", '),
        ("[\n", '  {"name": "not set", "size": 0},\n'),
        ("", "[0, 0, 0],\n"),
        ("", "| Not set. | not yet known |\n"),
        ("", "<tr><td>no value</td><td>none given</td></tr>\n"),
        ("", "New York,not set,0\n"),
        ("", "alpha\tnot set\tnone\n"),
        ("", "alpha     not set     none\n"),
    ],
)
def test_tables_arrays_and_rules_are_no_loop(lead, item):
    assert found_at(prose(500) + lead + item * (20_000 // len(item))) is None


def test_ordinary_repetition_is_no_loop():
    draft = prose(3000, seed=3)
    assert found_at(prose(100_000)) is None
    assert found_at(draft * 3) is None
    assert found_at("".join(f"Row {number} is fine. " for number in range(3000))) is None
