"""The commands, their options and the config file."""

import json
import os
import pty
import re
import subprocess

import click
import pytest

from proxy.cli import config as loader
from proxy.cli.main import chatsieve
from proxy.cli.options import OPTIONS
from tests.support.processes import CHATSIEVE, ROOT, Process, run
from tests.support.stand_in import CALL
from tests.support.web import ARGUMENTS, TOOLS


def settings_from(*arguments):
    return loader.load(chatsieve.make_context("chatsieve", list(map(str, arguments))))[0]


def test_flag_beats_variable_beats_file(config, monkeypatch):
    flags = config('port = 1\nhost = "file"\nretries = 9\nverbose = true\nstarts_in = "think"')
    monkeypatch.setenv("CHATSIEVE_PORT", "2")
    monkeypatch.setenv("CHATSIEVE_HOST", "variable")
    monkeypatch.setenv("CHATSIEVE_API", "messages, Responses")
    monkeypatch.setenv("CHATSIEVE_CONTENT_FIRST", "true")
    found = settings_from(*flags, "--port", 3, "--no-verbose")
    assert (found.port, found.host, found.retries, found.verbose) == (3, "variable", 9, False)
    assert (found.api, found.starts_in) == (("messages", "responses"), "content")


def test_a_config_file_as_windows_saves_it(tmp_path):
    path = tmp_path / "c.toml"
    path.write_bytes(b'\xef\xbb\xbfModel-ID = "x"\r\nDIALECT = "GLM"\r\nstarts-in = "Think"\r\n')
    found = settings_from("--config", path)
    assert (found.model_id, found.dialect, found.starts_in) == (("x",), "glm", "think")
    path.write_text("port = 1", encoding="utf-16")
    with pytest.raises(click.UsageError, match="not UTF-8"):
        settings_from("--config", path)


@pytest.mark.parametrize(
    "text, named",
    [
        ("prot = 1", "did you mean 'port'"),
        ("port = true", "port"),
        ("port = [1]", "port"),
        ("host = 5", "host: must be text"),
        ("port = \n", "line 1"),
        ("port = 1\nPort = 2", "twice"),
        ('upstream = "localhost:8081"', "upstream"),
        ("dialects = 1", "must be a table"),
        ('[models]\nx = "nothing"', "models.x"),
        ('[models]\nqwen3.5 = "hermes"', "in quotes"),
        ("[aliases.a]\ncaps = {}", "aliases.a.model"),
        ('[aliases.a]\nmodel = "m"\ncaps = { max_tokens = "9" }', "aliases.a.caps.max_tokens"),
        ('[upstream_headers]\nA = { env = "NOT_SET_ANYWHERE" }', "NOT_SET_ANYWHERE"),
        ('[upstream_headers]\nA = { file = "absent" }', "absent: No such file"),
        ('[upstream_headers]\nA = "x\\ny: z"', "one line"),
        ('upstream_ca = "absent.pem"', "upstream_ca"),
    ],
)
def test_a_bad_config_names_its_cause(text, named, config):
    with pytest.raises(click.UsageError, match=re.escape(named)):
        settings_from(*config(text))


def test_each_failure_to_start_is_one_line(upstream, config):
    for arguments, named in (
        (["--prot", "1"], "--prot"),
        (["--port", "x"], "--port"),
        (["--dialect", "hermez"], "hermes"),
        (["--upstream", "http://user:secret@host"], "credentials"),
        (["--config", "absent.toml"], "absent.toml"),
        ([*config("[dialects.mine]\nbody = 1")], "'mine', field 'body'"),
        (["--port", upstream.port], "already in use"),
        (["--port", 0, "--admin-port", upstream.port], "already in use"),
        (["demo", "--port", upstream.port], "already in use"),
        (["parse"], "--dialect"),
    ):
        result = run(*arguments)
        assert result.returncode != 0
        assert (result.stderr.count("\n"), named in result.stderr) == (1, True), result.stderr
        assert "secret" not in result.stderr


def test_the_docs_name_every_option():
    page = (ROOT / "docs/options.md").read_text()
    assert [option.opts[0] for option in OPTIONS.values() if f"`{option.opts[0]}" not in page] == []


def test_dialects_lists_own_rows_too(config):
    flags = config('[dialects.mine]\nextends = "mistral"\nmodels = ["acme"]')
    for arguments in (["dialects", *flags], [*flags, "dialects"]):
        lines = [line.split() for line in run(*arguments).stdout.splitlines()]
        assert ["laguna", "no", "laguna"] in lines
        assert ["mine", "yes", "acme"] in lines


def test_parse(tmp_path):
    tools, saved = tmp_path / "tools.json", tmp_path / "reply.txt"
    tools.write_text(json.dumps({"tools": TOOLS}), encoding="utf-8-sig")
    saved.write_text(CALL.replace("é.py", "1"), encoding="utf-8-sig")
    for arguments, path in ((["--tools", tools], "1"), ([], 1)):
        result = json.loads(run("parse", saved, "--dialect", "laguna", *arguments).stdout)
        assert (result["reasoning_content"], result["finish_reason"]) == ("Look.", "tool_calls")
        assert json.loads(result["tool_calls"][0]["function"]["arguments"]) == {
            "path": path,
            "limit": 40,
        }
    piped = run("parse", "--dialect", "laguna", "--starts-in", "content", input="Hi")
    assert json.loads(piped.stdout)["content"] == "Hi"
    tools.write_text("[{}]")
    assert (
        'tool 1 has no "name"' in run("parse", saved, "--dialect", "glm", "--tools", tools).stderr
    )


def test_parse_reads_crlf_like_lf(tmp_path):
    saved = tmp_path / "reply.txt"
    raw = "<tool_call>\n<function=f>\n<parameter=a>\nx\n</parameter>\n</function>\n</tool_call>"
    saved.write_text(raw, newline="\r\n")
    (call,) = json.loads(run("parse", saved, "--dialect", "qwen-xml").stdout)["tool_calls"]
    assert call["function"]["arguments"] == '{"a": "x"}'


def test_parse_colours_a_terminal_and_defuses_escapes():
    ours, theirs = pty.openpty()
    argv = [CHATSIEVE, "parse", "--dialect", "laguna"]
    subprocess.run(argv, input=f"\x1b[2J{CALL}".encode(), stdout=theirs, check=True)
    shown = os.read(ours, 9999).decode()
    assert click.style("\\x1b[2JLook.", fg="magenta") in shown
    assert f"read_file {json.dumps(ARGUMENTS, ensure_ascii=False)}" in shown


def test_demo_once():
    result = run("demo", "--once", env={"COLUMNS": "120"})
    assert result.returncode == 0
    for shown in ("canned", "<arg_key>limit</arg_key>", '"tool_calls": [', '\\"limit\\": 40'):
        assert shown in result.stdout


def test_the_demos_curl_line_works(keep):
    demo = keep(Process(CHATSIEVE, "demo", "--port", 0))
    demo.wait_for(lambda: "Serving on" in demo.log)
    (line,) = re.findall(r"(?m)^curl .*", demo.log)
    output = subprocess.run(line, shell=True, capture_output=True, text=True, check=True).stdout
    assert '"name":"read_file"' in output
    assert output.endswith("data: [DONE]\n\n")
