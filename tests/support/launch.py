"""For tests of `chatsieve launch`: an upstream that lists models, and agents that are scripts."""

import re
import sys

from aiohttp import web

from proxy.cli.launch.agents import AGENTS

# Prints what it was given. The test's own lines follow.
_FAKE_AGENT = f"""#!{sys.executable} -S
import json, os, signal, sys
print(json.dumps({{"argv": sys.argv[1:], "env": dict(os.environ)}}), flush=True)
"""


def list_models(upstream, sizes, owner="someone", key=None):
    """`sizes` has each model's context size, which is told in the way of vLLM."""

    async def other(request):
        if key and request.headers.get("Authorization") != f"Bearer {key}":
            return web.json_response({"error": "Unauthorized"}, status=401)
        if request.path != "/v1/models":
            return web.json_response({"detail": "Not Found"}, status=404)
        data = [{"id": name, "owned_by": owner, "max_model_len": sizes[name]} for name in sizes]
        return web.json_response({"data": data})

    upstream.other = other


def fake_agents(folder, script=""):
    """Returns the variables under which `launch` finds them, with an empty home and temp folder."""
    for name in ("bin", "home", "temp"):
        (folder / name).mkdir(exist_ok=True)
    for name in AGENTS:
        (folder / "bin" / name).write_text(_FAKE_AGENT + script)
        (folder / "bin" / name).chmod(0o755)
    return {
        "PATH": str(folder / "bin"),
        "HOME": str(folder / "home"),
        "TMPDIR": str(folder / "temp"),
    }


def printed_files(output):
    """The text of each file that `launch --print` shows, by where it goes."""
    parts = re.split(r"^# Put this in ([^,\n]*).*:\n", output, flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))
