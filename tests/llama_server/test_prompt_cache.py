"""How many prompt tokens a client waits for, on a recurrent model with a token for each byte."""

import asyncio
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web

from tests.support.admin import ADMIN, newest, samples
from tests.support.chooser import Chooser
from tests.support.llama import LlamaServer
from tests.support.models import HERMES, template
from tests.support.processes import Proxy, eventually, run
from tests.support.stand_in import relay_to
from tests.support.web import PARAMETERS, chat, fetch, send

_LIVE = "messages[loop.index:] | selectattr('role', 'equalto', 'user') | list | length == 0"
_SHOWN = "<think>{{ m.reasoning_content or '' }}</think>"
_CALL = '<tool_call>\n{"name": "{{ name }}", "arguments": {{ args | tojson }}}\n</tool_call>'


def dropping(unless="false", otherwise=""):
    """A model whose template shows reasoning only after the last user message."""
    thought = f"{{% if {unless} or {_LIVE} %}}{_SHOWN}{{% else %}}{otherwise}{{% endif %}}"
    return HERMES._replace(template=template(_CALL, HERMES.eos, thought=thought))


MODEL = dropping()
LITTLE = 200  # tokens beyond the new text: markup, and the way back to a checkpoint
CHOICES = {"": ["Hm."], "Hm.": ["</think>"], "</think>": ["Done.", HERMES.call]}
CHOICES |= {"Done.": [None], HERMES.call: [None]}


def text(seed, size):
    return "".join(random.Random(str(seed)).choices("abcdefgh", k=size))


def tool(name):
    function = {"name": name, "description": text(name, 100), "parameters": PARAMETERS}
    return {"type": "function", "function": function}


def start(folder, *flags, model=MODEL, **options):
    chooser = Chooser(model, CHOICES)
    server = LlamaServer(
        folder, model, chooser, "--metrics", *flags, parses=True, recurrent=True, **options
    )
    server.calling = chooser.begins(HERMES.call)
    return server


def total(server):
    metrics = fetch(f"{server.url}/metrics").body.decode()
    return int(float(metrics.partition("\nllamacpp:prompt_tokens_total ")[2].split()[0]))


class Agent:
    """A client that sends each reply back as it came. `waited` is of its last request."""

    def __init__(self, server, proxy, system, task="Task one.", key="one", model="local"):
        self.model = model
        self.server, self.proxy, self.headers = server, proxy, {"Authorization": f"Bearer {key}"}
        self.messages = [{"role": "system", "content": text(system, 2500)}]
        self.tools = [tool("read_file"), tool("edit")]
        self.tell(task)

    def tell(self, words):
        self.messages.append({"role": "user", "content": words})
        return self

    def ask(self, **more):
        before, fields = total(self.server), {"messages": self.messages, "tools": self.tools} | more
        self.reply = chat(
            self.proxy, self.headers, **{"model": self.model, "max_tokens": 20} | fields
        )
        assert self.reply.response.status == 200, self.reply.response.body
        self.waited = total(self.server) - before
        self.messages.append(self.reply.response.json()["choices"][0]["message"])
        return self

    def work(self, steps=3):
        for _ in range(steps):
            (call,) = self.ask(**self.server.calling).reply.calls
            result = text(self.messages, 600)
            self.messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        return self

    def finish(self):
        """Has the task answered, and waits until the next prompt is processed."""
        self.ask()
        before = total(self.server)
        eventually(lambda: total(self.server) - before > 3 * 600)
        return self


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    started = start(tmp_path_factory.mktemp("model"))
    yield started
    started.stop()


@pytest.fixture(scope="module")
def shared_proxy(server):
    started = Proxy(server.url, "--no-preload", "--api", "messages", *ADMIN)
    yield started
    started.stop()
    assert "Traceback" not in started.log


@pytest.fixture
def agent(server, shared_proxy, request):
    return Agent(server, shared_proxy, request.node.name)


def test_a_user_message_inside_a_tool_loop_keeps_the_turn(agent):
    assert agent.work().tell("Stop.").ask().waited < 600 + LITTLE


@pytest.mark.parametrize(
    ("model", "route"),
    [(dropping("preserved_thinking", "<think></think>"), "chat"), (dropping("false", "-"), "raw")],
    ids=["a switch", "no way of its own"],
)
def test_so_it_does_under_other_templates(model, route, keep, tmp_path, start_proxy):
    server = keep(start(tmp_path, model=model))
    agent = Agent(server, start_proxy(server, "--no-preload", "--route", route), "system")
    agent.work(1).ask().tell("Task two.").work(2)
    assert agent.tell("Stop.").work(1).waited < 600 + LITTLE
    assert agent.tell("Stop now.").ask().waited < 600 + LITTLE


def test_a_finished_turn_has_the_templates_own_prompt(agent, server):
    agent.work(1).tell("Go on.").work(1).ask().tell("Task two.")
    sizes = [
        chat(side, messages=agent.messages, tools=agent.tools).response.json()["usage"]
        for side in (agent.proxy, server)
    ]
    assert sizes[0]["prompt_tokens"] == sizes[1]["prompt_tokens"]


def test_what_no_longer_fits_is_left_out(keep, tmp_path, start_proxy):
    server = keep(start(tmp_path, "--parallel", 1, "--ctx-size", 6144))
    agent = Agent(server, start_proxy(server), "system").work(1)
    agent.messages[-2]["reasoning_content"] = text("thought", 1500)
    agent.work(1).tell(text("much", 1200))
    assert agent.ask().reply.content == "Done."
    agent.tools = None
    assert agent.tell(text("more", 700)).ask().reply.content == "Done."


def test_tools_in_another_order(agent):
    agent.work().tools.reverse()
    assert agent.ask().waited < 600 + LITTLE


def test_tools_that_are_left_out_come_back_and_cannot_be_called(agent, server):
    agent.work().tools = None
    reply = agent.tell("Sum it up.").ask(**server.calling).reply
    assert (agent.waited < 600 + LITTLE, reply.calls, reply.content) == (True, [], "Done.")


def test_another_key_gets_nothing_of_a_conversation(agent, server):
    agent.work(1).tools = None
    agent.headers = {}
    sizes = [
        chat(side, messages=agent.messages, tools=None).response.json()["usage"]["prompt_tokens"]
        for side in (agent.proxy, server)
    ]
    assert sizes[0] == sizes[1]


def test_an_answers_schema_stays_where_it_was_put(agent):
    schema = {"type": "object", "description": text("meaning", 300)}
    wanted = {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}
    agent.work(2).ask(max_tokens=1, **wanted)
    assert 600 + 300 < agent.waited < 600 + 300 + 2 * LITTLE
    del agent.messages[-1]
    agent.messages += agent.messages[-2:]
    assert agent.ask(max_tokens=1, **wanted).waited < 600 + LITTLE


def test_an_edit_of_the_last_question_costs_only_what_follows_it(agent):
    question = agent.work(2).ask().tell(text("question", 700) + "!").messages[-1]
    agent.work(2)
    question["content"] = question["content"][:-1]
    assert agent.ask().waited < 700 + 2 * 600 + 2 * LITTLE


def test_two_conversations_with_one_system_prompt(server, shared_proxy):
    if server.is_old:
        pytest.skip("this build does not move a slot to RAM on request")
    agents = [Agent(server, shared_proxy, "shared", f"Task {n}.").work(2) for n in range(3)]
    assert [agent.work(1).waited < 600 + LITTLE for agent in agents * 2] == [True] * 6


def test_a_system_prompt_outlives_a_compaction_by_another_agent(agent, server, shared_proxy):
    if server.is_old:
        pytest.skip("this build does not move a slot to RAM on request")
    agent.work(1).messages[-1]["content"] = text("much", 12000)
    agent.work(1)
    Agent(server, shared_proxy, "summarizer").ask(tools=None)
    compacted = Agent(server, shared_proxy, "unused", "So far: this.")
    compacted.messages[0] = agent.messages[0]
    assert compacted.ask().waited < LITTLE
    assert agent.ask().waited < 600 + LITTLE


@pytest.mark.parametrize("flags", [["--no-cache-prompt"], ["--parallel", 1, "--cache-ram", 0]])
def test_no_system_prompt_is_processed_twice(flags, keep, tmp_path, start_proxy):
    proxy = start_proxy(server := keep(start(tmp_path, *flags)), "--no-preload")
    with ThreadPoolExecutor(4) as pool:
        agents = list(pool.map(lambda n: Agent(server, proxy, n).ask(), range(4)))
    prompts = sum(agent.reply.response.json()["usage"]["prompt_tokens"] for agent in agents)
    assert total(server) < prompts + 100


def test_a_client_that_leaves_early_does_not_turn_checkpoints_off(server, upstream, start_proxy):
    relay, held = relay_to(server), []

    async def hold_the_first(request):
        is_ahead = request.path == "/completion" and len((await request.json())["prompt"]) > 2000
        if is_ahead and not held:
            held.append(request)
            await asyncio.Event().wait()
        return await relay(request)

    upstream.other = hold_the_first
    proxy = start_proxy(upstream, "--no-preload")
    first, second, third = (Agent(server, proxy, "left", text(n, 900)) for n in range(3))
    leaving = send(f"{proxy.url}/v1/chat/completions", {"messages": first.messages}, first.headers)
    eventually(lambda: held)
    leaving.close()
    eventually(lambda: upstream.cancelled)
    second.ask(tools=None)
    assert third.ask(tools=None).waited < 900 + LITTLE


def test_the_next_prompt_is_processed_during_the_pause(server, start_proxy):
    agent = Agent(server, start_proxy(server), "pause").work().finish()
    assert agent.tell("Task two.").ask().waited < LITTLE


def test_a_request_ends_the_pause_and_keeps_its_work(server, upstream, start_proxy):
    relay, steps = relay_to(server), []

    async def interrupt(request):
        if request.path == "/completion" and len(agent.messages) > 8 and not steps:
            steps.append(pool.submit(agent.tell("Task two.").ask))
        return await relay(request)

    upstream.other = interrupt
    agent = Agent(server, start_proxy(upstream), "interrupted")
    with ThreadPoolExecutor(1) as pool:
        agent.work().ask()
        before = total(server)
        eventually(lambda: steps)[0].result()
    assert total(server) - before < 3 * (600 + 50) + LITTLE


@pytest.mark.parametrize("state", [{"is_sleeping": True}, {"media_marker": "restarted"}])
def test_a_pause_wakes_nothing(state, server, upstream, start_proxy):
    relay, asked = relay_to(server), []

    async def asleep(request):
        asked.append(request.path)
        return web.json_response(fetch(f"{server.url}/props").json() | state)

    upstream.other = relay
    proxy = start_proxy(upstream, "--verbose")
    Agent(server, proxy, str(state)).work().ask()
    upstream.other = asleep
    eventually(lambda: "is not idle" in proxy.log)
    assert set(asked) == {"/props"}


def test_append_only_keeps_finished_turns_and_describes_a_tool_in_place(server, start_proxy):
    agent = Agent(server, start_proxy(server, "--append-only"), "append")
    agent.tools = [tool("edit")]
    for words in ("Task two.", "Task three."):
        del agent.ask().messages[-1]["reasoning_content"]
        assert agent.tell(text(words, 600)).waited < 2500 + 600 + LITTLE
    agent.tools.insert(0, tool("read_file"))
    assert agent.work(1).waited < 600 + 400 + LITTLE
    agent.tools.append(tool("after_a_result"))
    assert 600 + 300 < agent.work(1).waited < 600 + 400 + LITTLE
    assert agent.work(1).waited < 600 + LITTLE


def test_saved_prompts_outlive_both_programs(keep, tmp_path, start_proxy):
    (folder := tmp_path / "prompts").mkdir()
    env = {"XDG_STATE_HOME": str(tmp_path)}

    def restart(*old):
        for process in old:
            process.stop()
        server = keep(start(tmp_path, "--slot-save-path", folder))
        return server, start_proxy(server, "--save-prompts", 2, env=env)

    def saved():
        return [json.loads(path.read_text()) for path in tmp_path.glob("chatsieve/*.json")]

    both = restart()
    if both[0].is_old:
        pytest.skip("this build saves no checkpoints")
    agents = [Agent(*both, f"system {number}") for number in range(3)]
    for agent in agents:
        before = saved()
        agent.work(1).ask()
        eventually(lambda: saved() != before and len(saved()[0]) == min(agents.index(agent) + 1, 2))  # noqa: B023
    assert len(list(folder.iterdir())) == 2
    both = restart(*both)
    assert Agent(*both, "system 2", key="two").ask().waited > 2500
    agents[2].server, agents[2].proxy = both
    assert agents[2].tell("Task two.").ask().waited < LITTLE
    both = restart(*both)
    assert Agent(*both, "system 1", "Another task.").ask().waited < LITTLE
    for path in folder.iterdir():
        path.write_bytes(path.read_bytes()[:100])
    assert Agent(*both, "system 2").ask().reply.content == "Done."


def test_doctor_suggests_saving_prompts(server):
    assert "--slot-save-path FOLDER" in run("doctor", "--upstream", server.url).stdout
    output = run("doctor", "--upstream", server.url, "--save-prompts", 2).stdout
    assert "FAIL  saved prompts" in output


def test_the_cause_is_in_the_log_the_metrics_and_the_inspector(agent):
    conversation = agent.work() and newest(agent.proxy)["conversation"]
    agent.messages[0]["content"] = f"{(old := agent.messages[0]['content'])[:1009]} SECRET"
    agent.ask()
    entry, reason = newest(agent.proxy), "the system message changed at character 1,010"
    miss = entry["cache_miss"]
    assert (entry["conversation"], miss["reason"]) == (conversation, reason)
    assert (miss["before"], miss["after"]) == (old[949:1149], f"{old[949:1009]} SECRET")
    assert f"conversation={conversation} reprocessed={miss['tokens']}: {reason}" in agent.proxy.log
    assert "SECRET" not in agent.proxy.log
    assert samples(agent.proxy)["reprocessed_tokens_total", "system"] == miss["tokens"]


def test_a_prefill_does_not_get_the_tools_of_a_conversation_that_began_alike(agent):
    def size_with_prefill(question):
        messages = [{"role": "user", "content": question}, {"role": "assistant", "content": "One,"}]
        reply = chat(agent.proxy, tools=None, messages=messages, max_tokens=1)
        return reply.response.json()["usage"]["prompt_tokens"]

    chat(agent.proxy, messages=[{"role": "user", "content": "Count up."}], max_tokens=1)
    assert size_with_prefill("Count up.") == size_with_prefill("Count on.")
