"""The tools that Anthropic defines and the client runs: bash, the text editor, memory, computer.

A request names such a tool by a dated type, as in `{"type": "bash_20250124", "name": "bash"}`,
because Claude was trained on it. A local model was not, so it is shown a description and a schema.
Its calls are ordinary `tool_use` blocks.
"""

from proxy.apis.fields import Fields
from proxy.jsonio import Json

_STRING, _INTEGER = {"type": "string"}, {"type": "integer"}
_INTEGERS = {"type": "array", "items": _INTEGER}
_FILE_COMMANDS = {
    "view": "shows the file or folder at path; view_range is the first and last line, from 1",
    "create": "writes file_text to path",
    "str_replace": "replaces old_str, which must occur in path exactly once, with new_str",
}


def with_schema(tool: Fields) -> Fields | None:
    """The tool as a client would define it. None if it is not one of these."""
    family, _, date = tool.need("type", str).rpartition("_")
    describe = {"bash": _bash, "text_editor": _editor, "memory": _memory, "computer": _computer}
    if family not in describe:
        return None
    tool.need("name", str)  # while an error can still say where the tool stands
    description, properties, required = describe[family](tool, date)
    schema = {"type": "object", "properties": properties, "required": required}
    return Fields({"description": description, "input_schema": schema} | tool.value)


def _bash(tool: Fields, date: str) -> tuple[str, Json, list[str]]:
    description = (
        "Runs a command in a bash session that keeps its state, and returns the output. "
        "Give restart in place of command to begin a new session."
    )
    return description, {"command": _STRING, "restart": {"type": "boolean"}}, []


def _editor(tool: Fields, date: str) -> tuple[str, Json, list[str]]:
    inserted = "insert_text" if date >= "20250728" else "new_str"
    undo = {"undo_edit": "takes back the last change to path"} if date < "20250429" else {}
    description, properties = _on_files(inserted, undo)
    return f"Views, creates and edits text files.{description}", properties, ["command", "path"]


def _memory(tool: Fields, date: str) -> tuple[str, Json, list[str]]:
    more = {"delete": "removes path", "rename": "moves old_path to new_path"}
    description, properties = _on_files("insert_text", more)
    purpose = (
        "Keeps your notes between conversations, as files under /memories. "
        "View that folder before you begin a task, and record your progress there."
    )
    paths = {"old_path": _STRING, "new_path": _STRING}
    return purpose + description, properties | paths, ["command"]


def _on_files(inserted: str, more_commands: dict[str, str]) -> tuple[str, Json]:
    insert = {"insert": f"puts {inserted} into path after line insert_line; 0 is the top"}
    commands = _FILE_COMMANDS | insert | more_commands
    properties = {
        "command": {"type": "string", "enum": list(commands)},
        **dict.fromkeys(("path", "file_text", "old_str", "new_str", inserted), _STRING),
        "insert_line": _INTEGER,
        "view_range": _INTEGERS,
    }
    return "".join(f"\n{name} {effect}." for name, effect in commands.items()), properties


def _computer(tool: Fields, date: str) -> tuple[str, Json, list[str]]:
    width, height = (tool.need(f"display_{side}_px", int) for side in ("width", "height"))
    description = (
        f"Uses the mouse and keyboard on a screen of {width} by {height} pixels. A coordinate is "
        '[x, y]. text is what to type, or for key a combination such as "ctrl+s".'
    )
    actions = ["screenshot", "key", "type", "mouse_move", "cursor_position", "left_click_drag"]
    actions += ["left_click", "right_click", "middle_click", "double_click"]
    properties: Json = {"coordinate": _INTEGERS, "text": _STRING}
    if date >= "20250124":
        actions += ["triple_click", "left_mouse_down", "left_mouse_up"]
        actions += ["scroll", "hold_key", "wait"]
        properties |= {
            "start_coordinate": _INTEGERS,
            "scroll_direction": {"type": "string", "enum": ["up", "down", "left", "right"]},
            "scroll_amount": _INTEGER,
            "duration": {"type": "number", "description": "In seconds."},
        }
    if tool.get("enable_zoom", bool):
        actions.append("zoom")
        properties["region"] = _INTEGERS | {"description": "To zoom in on: [x0, y0, x1, y1]."}
    return description, {"action": {"type": "string", "enum": actions}} | properties, ["action"]
