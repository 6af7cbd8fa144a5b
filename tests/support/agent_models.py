"""Scripted models for real agents. Each ends by correcting a note with its agent's own tools."""

import json

import aiohttp
from aiohttp import web

from tests.support.chooser import Chooser
from tests.support.formats import write_call
from tests.support.launch import list_models
from tests.support.models import GLM
from tests.support.parse import TABLE, tools_of
from tests.support.stand_in import answer

OLD, NEW = "A first draft.", 'Written "through" <chatsieve> & é.'
THOUGHT, DONE, SUMMARY = "One more step.", "The note is right now.", "Some pages were read so far."


def reading(agent, path):
    """A tool of this agent, and its arguments."""
    return {
        "cline": ("read_files", {"files": [{"path": str(path)}]}),
        "codex": ("exec_command", {"cmd": f"cat {path.name}"}),
        "opencode": ("read", {"filePath": str(path)}),
        "claude": ("Read", {"file_path": str(path)}),
        "copilot": ("view", {"path": str(path)}),
        "hermes": ("read_file", {"path": str(path)}),
        "qwen": ("read_file", {"file_path": str(path)}),
    }.get(agent, ("read", {"path": path.name}))


def editing(agent, path):
    patch = f"*** Begin Patch\n*** Update File: {path.name}\n@@\n-{OLD}\n+{NEW}\n*** End Patch"
    change = {"old_string": OLD, "new_string": NEW}
    return {
        "cline": ("editor", {"path": str(path), "old_text": OLD, "new_text": NEW}),
        "codex": ("apply_patch", {"input": patch}),
        "opencode": ("edit", {"filePath": str(path), "oldString": OLD, "newString": NEW}),
        "claude": ("Edit", {"file_path": str(path), **change}),
        "copilot": ("edit", {"path": str(path), "old_str": OLD, "new_str": NEW}),
        "hermes": ("patch", {"mode": "replace", "path": str(path), **change}),
        "qwen": ("edit", {"file_path": str(path), **change}),
    }.get(agent, ("edit", {"path": path.name, "edits": [{"oldText": OLD, "newText": NEW}]}))


def calling(tool, arguments):
    return f"{THOUGHT}</think>{write_call(TABLE.named('glm'), tool, arguments)}"


class Script:
    """The model's replies in a task, in the dialect `glm`. It first reads some pages, if asked."""

    def __init__(self, agent, folder, pages=0):
        self.agent, self.note, self.steps_taken = agent, folder / "note.txt", 0
        self.note.write_text(f"{OLD}\n")
        paths = [folder / f"page{number}.txt" for number in range(pages)]
        for path in paths:
            path.write_text(page(path.stem))
        calls = [*(reading(agent, each) for each in [*paths, self.note]), editing(agent, self.note)]
        self.replies = [*(calling(*call) for call in calls), f"Good.</think>{DONE}"]
        self.aside = f"Hm.</think>{SUMMARY}"

    @property
    def is_done(self):
        return self.note.read_text() == f"{NEW}\n"

    def is_task(self, request):
        """As opposed to a request for a title or a summary."""
        last = request["messages"][-1]
        if last["role"] == "user" or self.agent == "claude":
            words = str(last["content"]).lower()
            if "summary" in words and SUMMARY.lower() not in words and self.steps_taken:
                return False
        return editing(self.agent, self.note)[0] in tools_of(request.get("tools"))

    def reply_to(self, request):
        if not self.is_task(request):
            return self.aside
        self.steps_taken += 1
        return self.replies[min(self.steps_taken, len(self.replies)) - 1]


def page(name):
    """About 1,800 tokens."""
    words = "of this page tells how the river runs past the old mill and then down to the open sea"
    return "".join(f"Line {line} {name} {words}.\n" for line in range(70))


class CountingEngine:
    """Follows a script, takes four characters for a token, and overflows as llama-server does.

    It says that its context is `claimed`, but a step of the task fits only in `size`.
    """

    def __init__(self, stand_in, script, size=65536, claimed=None):
        self.url, self._script, self._sizes = stand_in.url, script, (claimed or size, size)
        self.prompt_sizes, self.asides, self.overflows = [], 0, 0
        list_models(stand_in, {"org/local": claimed or size}, key="secret")
        stand_in.chat = self._chat

    async def _chat(self, request):
        body = await request.json()
        tokens = len(json.dumps([body["messages"], body.get("tools")])) // 4
        is_task = self._script.is_task(body)
        size = self._sizes[is_task]
        if tokens >= size:
            self.overflows += 1
            return web.json_response(overflow(tokens, size), status=400)
        self.prompt_sizes += [tokens] * is_task
        self.asides += not is_task
        usage = {"prompt_tokens": tokens, "completion_tokens": 40, "total_tokens": tokens + 40}
        return await answer(request, self._script.reply_to(body), usage=usage)


def overflow(tokens, size):
    """llama-server's own error."""
    message = f"request ({tokens} tokens) exceeds the available context size ({size} tokens)"
    error = {"code": 400, "message": f"{message}, try increasing it"}
    numbers = {"n_prompt_tokens": tokens, "n_ctx": size}
    return {"error": error | {"type": "exceed_context_size_error"} | numbers}


def on_llama_server(llama, stand_in, script, stops_early=False):
    """Makes the stand-in a relay to a real llama-server, whose model follows the script.

    The relay only biases a reply's first token. The real template, grammar and sampler do the rest.
    With `stops_early`, the model's first choice is to end every turn inside its reasoning.
    """
    replies = [*script.replies, script.aside]
    starts = {reply: f"Step {number}, then. " for number, reply in enumerate(replies)}
    choices = {start: [None, reply] if stops_early else [reply] for reply, start in starts.items()}
    model = Chooser(GLM, choices | {reply: [None] for reply in replies})
    # The prompt's tokens are bytes, and only a recurrent model reads so many of them quickly.
    flags = ["-c", 262144, "--override-kv", "mamba.context_length=int:262144", "--parallel", 1]
    server = llama(GLM, model, *flags, parses=True, recurrent=True)
    requests = {}  # by their prompts

    async def relay(request):
        body = await request.json() if request.body_exists else None
        if request.path == "/completion" and str(body["prompt"]) in requests:
            body |= model.begins(starts[script.reply_to(requests[body["prompt"]])])
            # A reply is two tokens. But where a title's schema forbids them, the model babbles.
            body |= {"n_predict": 20, "max_tokens": 20}
        async with (
            aiohttp.ClientSession() as http,
            http.request(request.method, server.url + request.raw_path, json=body) as reply,
        ):
            data = await reply.read()
        if request.path == "/apply-template" and reply.ok:
            requests[json.loads(data)["prompt"]] = body
        return web.Response(status=reply.status, body=data, content_type=reply.content_type)

    stand_in.chat = stand_in.other = relay
    return stand_in
