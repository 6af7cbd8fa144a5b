"""Starting servers, asking them, and reading their use of the machine from /proc."""

import contextlib
import re
import sys
from pathlib import Path

import aiohttp
import orjson

from tests.support.processes import Process, Proxy, free_port, listens
from tests.support.web import QUESTION, TOOLS

REQUEST = orjson.dumps({"model": "laguna", "stream": True, "tools": TOOLS, "messages": QUESTION})
ALL_APIS = ("--api", "messages", "--api", "responses")


@contextlib.contextmanager
def server(*arguments):
    port = free_port()
    process = Process(sys.executable, "-m", "benchmarks.servers", port, *arguments)
    process.url = f"http://127.0.0.1:{port}"
    try:
        process.wait_for(lambda: listens(port))
        yield process
    finally:
        process.stop()


@contextlib.contextmanager
def proxy(upstream, *flags, **options):
    process = Proxy(upstream.url, *flags, **options)
    try:
        yield process
    finally:
        process.stop()


def session():
    patient = aiohttp.ClientTimeout(total=None)
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=patient)


def ask(http, to, pieces, gap=0.0, body=REQUEST, path="/v1/chat/completions", **more):
    script = orjson.dumps({"pieces": pieces, "gap": gap} | more).decode()
    return http.post(to.url + path, data=body, headers={"X-Script": script})


def cpu_microseconds(process):
    stats = Path(f"/proc/{process.child.pid}/task").glob("*/schedstat")
    return sum(int(stat.read_text().split()[0]) for stat in stats) / 1000


def megabytes(process, field="VmRSS"):
    status = Path(f"/proc/{process.child.pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) / 1024


def peak(process):
    return megabytes(process, "VmHWM")


def descriptors(process):
    return len(list(Path(f"/proc/{process.child.pid}/fd").iterdir()))


def in_fours(text):
    return [text[at : at + 4] for at in range(0, len(text), 4)]
