"""Reading the admin port, and requests of all three APIs to fill it with."""

from prometheus_client.parser import text_string_to_metric_families

from tests.support.processes import eventually
from tests.support.web import PARAMETERS, QUESTION, TOOLS, fetch
from tests.unit import test_cases

ADMIN = ("--admin-port", 0)
ALL_APIS = ("--api", "messages", "--api", "responses")
REQUESTS = {
    "chat": ("/v1/chat/completions", {"messages": QUESTION, "tools": TOOLS}),
    "messages": (
        "/v1/messages",
        {
            "max_tokens": 500,
            "messages": QUESTION,
            "tools": [{"name": "read_file", "input_schema": PARAMETERS}],
        },
    ),
    "responses": (
        "/v1/responses",
        {
            "input": "What does it do?",
            "tools": [{"type": "function", "name": "read_file", "parameters": PARAMETERS}],
        },
    ),
}


def ask(proxy, api, headers=None, **fields):
    path, request = REQUESTS[api]
    return fetch(proxy.url + path, {"model": "laguna"} | request | fields, headers)


def samples(proxy):
    families = text_string_to_metric_families(fetch(f"{proxy.admin}/metrics").body.decode())
    return {
        (sample.name.removeprefix("chatsieve_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def listing(proxy):
    return fetch(f"{proxy.admin}/replies").json()


def newest(proxy):
    """The newest request in full, once it is over. Its client may be a moment ahead."""
    number = listing(proxy)["replies"][0]["id"]

    def ended():
        detail = fetch(f"{proxy.admin}/replies/{number}").json()
        return detail["finish"] and detail

    return eventually(ended)


def check_case(case):
    """Does all that the suite does with a line of tests/cases."""
    test_cases.test_result(case)
    test_cases.test_splits_do_not_matter(case)
    test_cases.test_streamed_arguments_give_the_same_complete_calls(case)
