"""Stands between an agent and its server: picks the model's next action, and counts tokens."""

import asyncio
import json
import os.path
import re
from typing import NamedTuple

import aiohttp
from aiohttp import web

from benchmarks.agent_runs.model import BIAS
from proxy.apis.messages.request import API as MESSAGES
from proxy.apis.responses.request import API as RESPONSES
from proxy.wire.chat_request import text_of

_APIS = {"/v1/messages": MESSAGES, "/v1/responses": RESPONSES, "/v1/chat/completions": None}
_MARKUP = 12  # tokens that the template puts around a message, and before the reply


class Count(NamedTuple):
    kind: str
    status: int
    waited: int  # the prompt tokens that the engine processed while the request was under way
    new: int


class Director:
    def __init__(self, engine_url, server_url, script, tokens):
        self.counts = []
        self._engine, self._server = engine_url, server_url
        self._script, self._tokens = script, tokens
        self._seen = set()  # messages and tools
        self._first_prompts = {}  # by their first user message
        self._one_at_a_time = asyncio.Lock()

    async def relay(self, request):
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as http:
            if request.path not in _APIS:
                return await self._pass_on(http, request, await request.read())
            body, api = await request.json(), _APIS[request.path]
            chat = api.translate(body)[0] if api else body
            async with self._one_at_a_time:
                kind, action = self._script.next_action(chat)
                steer = {"logit_bias": [[self._tokens[action], BIAS]], "temperature": 0}
                body |= {"extra_params": steer} if api else steer
                before = await self._processed(http)
                response = await self._pass_on(http, request, json.dumps(body))
                waited = await self._processed(http) - before
                self.counts.append(
                    Count(kind, response.status, waited, await self._new(http, chat))
                )
                return response

    async def _pass_on(self, http, request, data):
        headers = {"Content-Type": "application/json"}
        url = self._server + request.raw_path
        async with http.request(request.method, url, data=data, headers=headers) as reply:
            body = await reply.read()
        return web.Response(status=reply.status, body=body, content_type=reply.content_type)

    async def _processed(self, http):
        metrics = await (await http.get(f"{self._engine}/metrics")).text()
        return int(float(re.search(r"(?m)^llamacpp:prompt_tokens_total (\S+)", metrics)[1]))

    async def _new(self, http, chat):
        """The messages and tools that no earlier request had, and that the model did not write.

        A conversation's first prompt counts whole, less the start that an earlier one shares.
        """

        async def ask(path, **body):
            return await (await http.post(self._engine + path, json=body)).json()

        said = [each for each in chat["messages"] if each["role"] != "assistant"]
        texts = [text_of(each["content"]) for each in said]
        opening = next(text_of(each["content"]) for each in said if each["role"] == "user")
        items = [*texts, *map(json.dumps, chat.get("tools", ()))]
        is_first, new = (
            opening not in self._first_prompts,
            [it for it in items if it not in self._seen],
        )
        self._seen |= set(items)
        if not is_first:
            counts = [len((await ask("/tokenize", content=text))["tokens"]) for text in new]
            return sum(counts) + _MARKUP * len(new)
        shown = {
            "messages": chat["messages"],
            "tools": chat.get("tools", []),
            "tool_choice": "none",
        }
        prompt = (await ask("/apply-template", **shown))["prompt"]
        tokens = (await ask("/tokenize", content=prompt))["tokens"]
        earlier = self._first_prompts.values()
        shared = (os.path.commonprefix([tokens, old]) for old in earlier)  # noqa: RUF071
        new_tokens = len(tokens) - max(map(len, shared), default=0)
        self._first_prompts[opening] = tokens
        return new_tokens
