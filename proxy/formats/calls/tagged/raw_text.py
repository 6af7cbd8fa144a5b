"""The grammar of a raw value that is free text, up to and including its closer.

The reader ends such a value only at a closer that a tag follows, so the text may hold the closer.
After a closer the grammar therefore follows two readings, "it has ended" and "it goes on", and must
drop the second as soon as the reader would. Else a call could go on for ever inside its own value.

    a</value> b</value>             goes on: no tag follows the first closer
    a</value></call>                has ended
    <value>1</value></doc></value>  goes on

The last two begin alike, and a model that may not end its call yet must be stopped before the `</`,
or it would write a broken tag into its value. So two characters of a tag end a value, unless the
closer looks like data: the value opened that tag itself, or the closer is not on its own line in
a format that puts it there. Then only a whole tag ends it.
"""

from typing import NamedTuple

from proxy.schema.gbnf import NOTHING, Grammar
from proxy.schema.scanning import Moves, Scanner, Watch

_BLANKS = " \t\n"
_START_OF_A_TAG = 2


class _State(NamedTuple):
    begun: str = ""  # of a closer or a stem
    has_opened: bool = False
    following: str | None = None  # since the last closer, while that could become a tag
    needs_whole_tag: bool = False
    is_at_closer: bool = False


def raw_text(
    grammar: Grammar,
    closers: tuple[str, ...],
    stems: tuple[str, ...],
    tags: tuple[str, ...],
    own_line: bool,
) -> str:
    """`stems` begin the tag that a closer closes. `tags` are those that may follow a value."""
    usual = tuple("\n" * own_line + closer for closer in closers)
    watch = Watch(usual + closers + stems)
    endings = {True: set(tags), False: {tag[:_START_OF_A_TAG] for tag in tags}}
    watches = {is_whole: Watch(endings[is_whole]) for is_whole in endings}

    def after(state: _State, char: str) -> _State | None:
        following = None
        if state.following == "" and char in _BLANKS:
            following = ""
        elif state.following is not None:
            if char in watches[state.needs_whole_tag].continuing(state.following):
                following = state.following + char
            if following in endings[state.needs_whole_tag]:
                return None
        marker, begun = watch.after(state.begun + char)
        if marker in usual + closers:
            return _State("", state.has_opened, "", state.has_opened or marker not in usual, True)
        needs_whole_tag = state.needs_whole_tag and following is not None
        return _State(begun, state.has_opened or bool(marker), following, needs_whole_tag)

    def moves(state: _State) -> Moves[_State]:
        characters = watch.characters(state.begun)
        if state.following is not None:
            characters |= {*_BLANKS, *watches[state.needs_whole_tag].continuing(state.following)}
        steps = {char: after(state, char) for char in characters}
        return Moves(steps, after(state, "\0"), [NOTHING] * state.is_at_closer)

    return Scanner(grammar, moves).write(_State())
