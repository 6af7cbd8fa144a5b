"""Tools with the names, keys and limits of the 21 that Claude Code 2.1 sends, less their prose."""

from proxy.wire.chat_request import function_tool

TEXT, FLAG, NUMBER = {"type": "string"}, {"type": "boolean"}, {"type": "number"}
_LARGEST = 2**53 - 1
COUNT = {"type": "integer", "minimum": 0, "maximum": _LARGEST}


def record(required="", **properties):
    closed = {"required": required.split(), "additionalProperties": False}
    return {"type": "object", "properties": properties} | closed


def texts(keys):
    return dict.fromkeys(keys.split(), TEXT)


def words(listed):
    return TEXT | {"enum": listed.split()}


def short(most):
    return TEXT | {"maxLength": most}


def many(item):
    return {"type": "array", "items": item}


_EFFORT = words("low medium high xhigh max")
_FINDING = record(
    "file summary failure_scenario",
    **texts("file summary failure_scenario branch"),
    line=COUNT | {"minimum": -_LARGEST},
    short_summary=short(60),
    category=short(40),
    severity=words("important pre_existing nit"),
    verdict=words("CONFIRMED PLAUSIBLE"),
    outcome=words("fixed skipped no_change_needed"),
)
_PROTOCOL = TEXT | {"pattern": "^[!#$%&'*+.^_`|~0-9A-Za-z-]+$"}
SCHEMAS = {
    "Agent": record(
        "description prompt",
        **texts("description prompt subagent_type"),
        model=words("tiny small medium large"),
        effort=_EFFORT,
        run_in_background=FLAG,
        isolation=words("worktree remote"),
    ),
    "Bash": record(
        "command",
        **texts("command description"),
        timeout=NUMBER,
        run_in_background=FLAG,
        dangerouslyDisableSandbox=FLAG,
    ),
    "CronCreate": record("cron prompt", **texts("cron prompt"), recurring=FLAG, durable=FLAG),
    "CronDelete": record("id", id=TEXT),
    "CronList": record(),
    "Edit": record(
        "file_path old_string new_string",
        **texts("file_path old_string new_string"),
        replace_all=FLAG,
    ),
    "EnterWorktree": record(**texts("name path")),
    "ExitWorktree": record("action", action=words("keep remove"), discard_changes=FLAG),
    "ListAgents": record(channel=short(256), q=short(256), cursor=short(256)),
    "Monitor": record(
        "description timeout_ms",
        **texts("description command"),
        timeout_ms=NUMBER | {"minimum": 1000, "maximum": 3_600_000},
        ws=record("url", url=TEXT, protocols=many(_PROTOCOL)),
    ),
    "NotebookEdit": record(
        "notebook_path new_source",
        **texts("notebook_path cell_id new_source"),
        cell_type=words("code markdown"),
        edit_mode=words("replace insert delete"),
    ),
    "Read": record(
        "file_path",
        **texts("file_path pages"),
        offset=COUNT,
        limit=COUNT | {"minimum": 1},
        allow_large=FLAG,
    ),
    "ReportFindings": record("findings", level=_EFFORT, findings=many(_FINDING) | {"maxItems": 32}),
    "ScheduleWakeup": record(delaySeconds=NUMBER, **texts("reason prompt"), stop=FLAG, noop=FLAG),
    "SendMessage": record(
        "to message",
        to=TEXT | {"allOf": [{"pattern": r"^[^\n\r]*$"}, {"pattern": r"^[\s\S]{0,300}$"}]},
        summary=short(200),
        message=TEXT,
        notify_when_idle=FLAG,
    ),
    "Skill": record("skill", **texts("skill args")),
    "TaskStop": record(**texts("task_id shell_id")),
    "WebFetch": record("url prompt", url=TEXT | {"format": "uri"}, prompt=TEXT, offset=COUNT),
    "WebSearch": record(
        "query",
        query=TEXT | {"minLength": 2},
        allowed_domains=many(TEXT),
        blocked_domains=many(TEXT),
    ),
    "Workflow": record(
        script=short(524_288),
        **texts("name description title scriptPath"),
        args={},
        resumeFromRunId=TEXT | {"pattern": "^wf_[a-z0-9-]{6,}$"},
    ),
    "Write": record("file_path content", **texts("file_path content")),
}
TOOLS = [function_tool(name, f"The {name} tool.", schema) for name, schema in SCHEMAS.items()]
