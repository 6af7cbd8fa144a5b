"""Sends the same requests to an engine alone and through chatsieve, with the official SDKs.

The engine runs the cued model, so the right reply is known. A reply is scored by the parts of it
that are right. Through chatsieve, no part may be wrong that the engine alone gets right, on the
same API or on its chat API.
"""

import functools
import itertools
import json
from typing import NamedTuple

import anthropic
import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

from tests.support.cued_model import (
    ANSWER,
    CALL,
    DIE,
    DOUBT,
    JSON,
    REPORT,
    RESULT,
    THOUGHT,
    CuedModel,
)
from tests.support.web import ARGUMENTS, PARAMETERS, chat

APIS = ("--api", "messages", "--api", "responses")
_SCHEMA = {
    "type": "object",
    "properties": {"ok": {"type": "boolean"}},
    "required": ["ok"],
    "additionalProperties": False,
}
_CALLED = [("read_file", ARGUMENTS)]
_FUNCTION = {"name": "read_file", "description": "Reads a file."}
_PARAMETERS = PARAMETERS | {"required": ["path"]}
_LIMIT = 60


class Task(NamedTuple):
    question: str = "What does it do?"
    has_tools: bool = True
    forces: str = ""  # "any" call, or the "named" one
    wants_json: bool = False
    answers_call: bool = False
    content: str = ""
    calls: list = []  # noqa: RUF012


TASKS = {
    "plain": Task(has_tools=False, content=ANSWER),
    "unused-tools": Task(content=ANSWER),
    "call": Task(f"Read it. {CALL}", calls=_CALLED),
    "required-call": Task(forces="any", calls=_CALLED),
    "named-call": Task(forces="named", calls=_CALLED),
    "json": Task(has_tools=False, wants_json=True, content=JSON),
    "tool-loop": Task(f"Read it. {CALL}", answers_call=True, content=REPORT),
}


class Case(NamedTuple):
    task: str
    thinks: bool
    stream: bool
    api: str

    def __str__(self):
        switches = ("thinking" if self.thinks else "direct", "stream" if self.stream else "whole")
        return "-".join((self.task, *switches, self.api))


CASES = [
    Case(*each)
    for each in itertools.product(
        TASKS, (True, False), (True, False), ("chat", "messages", "responses")
    )
]
every_case = pytest.mark.parametrize("case", CASES, ids=str)


class Reply(NamedTuple):
    reasoning: str
    content: str
    calls: list  # of (name, arguments)
    is_finished: bool  # the API's reason for its end says so, and whether there is a call
    has_usage: bool
    again: object  # gives the reply to the call's result


class Client:
    """`switch` gives the fields with which this engine's chat API turns reasoning on or off."""

    def __init__(self, url, model="local", switch=None):
        self._openai = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
        self._anthropic = anthropic.Anthropic(base_url=url, api_key="none", max_retries=0)
        self._model = model
        self._switch = switch or (lambda on: {"chat_template_kwargs": {"enable_thinking": on}})

    def ask(self, case):
        task = TASKS[case.task]
        reply = getattr(self, f"_{case.api}")(
            task, case, [{"role": "user", "content": task.question}]
        )
        return reply.again() if task.answers_call and reply.calls else reply

    def _chat(self, task, case, history):
        request = {"model": self._model, "messages": history, "max_tokens": _LIMIT}
        request |= {"temperature": 0, "extra_body": self._switch(case.thinks)}
        if task.has_tools:
            function = _FUNCTION | {"parameters": _PARAMETERS}
            request["tools"] = [{"type": "function", "function": function}]
        if task.forces:
            named = {"type": "function", "function": {"name": "read_file"}}
            request["tool_choice"] = named if task.forces == "named" else "required"
        if task.wants_json:
            schema = {"name": "answer", "schema": _SCHEMA}
            request["response_format"] = {"type": "json_schema", "json_schema": schema}
        if case.stream:
            state = ChatCompletionStreamState()
            options = {"stream": True, "stream_options": {"include_usage": True}}
            for chunk in self._openai.chat.completions.create(**request, **options):
                state.handle_chunk(chunk)
            whole = state.current_completion_snapshot
        else:
            whole = self._openai.chat.completions.create(**request)
        said, finish = whole.choices[0].message, whole.choices[0].finish_reason
        calls = said.tool_calls or []

        def again():
            turn = said.model_dump(exclude_none=True)
            result = {"role": "tool", "tool_call_id": calls[0].id, "content": RESULT}
            return self._chat(task, case, [*history, turn, result])

        return Reply(
            said.model_extra.get("reasoning_content") or said.model_extra.get("reasoning") or "",
            said.content or "",
            [(call.function.name, json.loads(call.function.arguments)) for call in calls],
            # OpenAI itself ends a call with "stop" if the request named it.
            finish == ("tool_calls" if calls else "stop")
            or (task.forces, finish) == ("named", "stop"),
            bool(whole.usage and whole.usage.prompt_tokens and whole.usage.completion_tokens),
            again,
        )

    def _messages(self, task, case, history):
        request = {"model": self._model, "messages": history, "max_tokens": _LIMIT}
        request["thinking"] = {"type": "adaptive" if case.thinks else "disabled"}
        request["extra_body"] = {"temperature": 0}
        if task.has_tools:
            request["tools"] = [_FUNCTION | {"input_schema": _PARAMETERS}]
        if task.forces:
            named = {"type": "tool", "name": "read_file"}
            request["tool_choice"] = named if task.forces == "named" else {"type": "any"}
        if task.wants_json:
            request["output_config"] = {"format": {"type": "json_schema", "schema": _SCHEMA}}
        if case.stream:
            with self._anthropic.messages.stream(**request) as events:
                whole = events.get_final_message()
        else:
            whole = self._anthropic.messages.create(**request)
        calls = [block for block in whole.content if block.type == "tool_use"]

        def again():
            turn = {"role": "assistant", "content": whole.content}
            result = {"type": "tool_result", "tool_use_id": calls[0].id, "content": RESULT}
            return self._messages(
                task, case, [*history, turn, {"role": "user", "content": [result]}]
            )

        return Reply(
            "".join(block.thinking for block in whole.content if block.type == "thinking"),
            "".join(block.text for block in whole.content if block.type == "text"),
            [(call.name, call.input) for call in calls],
            whole.stop_reason == ("tool_use" if calls else "end_turn"),
            bool(whole.usage.output_tokens),
            again,
        )

    def _responses(self, task, case, history):
        request = {"model": self._model, "input": history, "max_output_tokens": _LIMIT}
        request |= {"temperature": 0, "reasoning": {"effort": "high" if case.thinks else "none"}}
        if task.has_tools:
            request["tools"] = [{"type": "function", "parameters": _PARAMETERS} | _FUNCTION]
        if task.forces:
            named = {"type": "function", "name": "read_file"}
            request["tool_choice"] = named if task.forces == "named" else "required"
        if task.wants_json:
            request["text"] = {"format": {"type": "json_schema", "name": "a", "schema": _SCHEMA}}
        whole = self._openai.responses.create(**request, stream=case.stream)
        whole = list(whole)[-1].response if case.stream else whole
        calls = [item for item in whole.output if item.type == "function_call"]
        thoughts = [
            item.content or item.summary for item in whole.output if item.type == "reasoning"
        ]

        def again():
            turn = [item.model_dump(exclude_none=True) for item in whole.output]
            result = {"type": "function_call_output", "call_id": calls[0].call_id, "output": RESULT}
            return self._responses(task, case, [*history, *turn, result])

        return Reply(
            "".join(part.text for parts in thoughts for part in parts),
            whole.output_text,
            [(call.name, json.loads(call.arguments)) for call in calls],
            whole.status == "completed",
            bool(whole.usage and whole.usage.input_tokens and whole.usage.output_tokens),
            again,
        )


def wrong_parts(reply, case):
    task = TASKS[case.task]
    # Some engines let the model answer before the call that they force, which is no loss.
    contents = (task.content, ANSWER) if task.forces else (task.content,)
    is_right = {
        "reasoning": reply.reasoning.strip() == (THOUGHT if case.thinks else ""),
        "content": reply.content.strip() in contents,
        "calls": reply.calls == task.calls,
        "finish": reply.is_finished,
        "usage": reply.has_usage,
    }
    return {part for part in is_right if not is_right[part]}


@functools.cache
def _reply_alone(alone, case):
    try:
        return alone.ask(case)
    except Exception:  # it lacks this API, or refuses the request, or breaks the SDK
        return None


def compare(alone, through, case, may_lack=()):
    """`may_lack` are the parts that chatsieve cannot add where this engine alone lacks them."""
    reply = through.ask(case)
    wrong = wrong_parts(reply, case)
    for asked in {case, case._replace(api="chat")}:
        if own := _reply_alone(alone, asked):
            assert wrong <= wrong_parts(own, case), f"alone: {own}\nthrough chatsieve: {reply}"
    assert wrong <= set(may_lack), reply


def dead_turn(proxy, **fields):
    """The reply to a request on which the model, left alone, stops inside its reasoning."""
    messages = [{"role": "user", "content": f"What does it do? {DIE}"}]
    request = {"model": "local", "messages": messages, "temperature": 0, "max_tokens": _LIMIT}
    return chat(proxy, **request | fields)


def looping_turn(proxy, **fields):
    """Likewise, for one on which its reasoning never ends."""
    bias = {CuedModel().token_id(DOUBT): 12}
    return chat(proxy, model="local", temperature=0, max_tokens=300, logit_bias=bias, **fields)
