"""The order in which requests for a router's models go on."""

import asyncio

from proxy.engines.model_queue import ModelQueue, Ticket


def going_on(steps, running=()):
    """A step such as `a1` brings a request for the model `a`, and the same step again ends it.

    Returns the requests that are under way after each step.
    """

    async def scenario():
        turns, tasks, through, seen = ModelQueue(), {}, set(), []

        async def models():
            return set(running)

        async def request(name):
            with Ticket() as ticket:
                await turns.wait(ticket, name[0], models)
                through.add(name)
                await asyncio.Event().wait()

        for name in steps.split():
            if name in tasks:
                tasks.pop(name).cancel()
            else:
                tasks[name] = asyncio.create_task(request(name))
            for _ in range(20):
                await asyncio.sleep(0)
            seen.append(" ".join(sorted(through & tasks.keys())))
        return seen

    return asyncio.run(scenario())


def test_requests_for_one_model_share_a_turn():
    assert going_on("a1 b1 a2 b2 a1 a2") == ["a1", "a1", "a1 a2", "a1 a2", "a2", "b1 b2"]


def test_a_busy_model_cannot_keep_the_turn():
    assert going_on("a1 a2 b1 a1 a3 a2 b1")[3:] == ["a2", "a2", "b1", "a3"]


def test_a_model_never_waits_for_itself():
    assert going_on("a1 a2 a1 a3")[-1] == "a2 a3"


def test_a_request_that_leaves_the_queue_lets_nobody_past_the_one_before():
    assert going_on("a1 b1 c1 b1 a1")[3:] == ["a1", "c1"]


def test_a_model_that_runs_beside_the_first_passes_the_whole_queue():
    assert going_on("a1 b1 c1", running="ac")[-1] == "a1 c1"
