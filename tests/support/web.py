"""A plain HTTP client that changes nothing, and the requests that most tests send."""

import http.client
import json
from dataclasses import dataclass, field
from urllib.parse import urlsplit

PARAMETERS = {
    "type": "object",
    "properties": {"path": {"type": "string"}, "limit": {"type": "integer"}},
}
TOOLS = [{"type": "function", "function": {"name": "read_file", "parameters": PARAMETERS}}]
QUESTION = [{"role": "user", "content": "What does it do?"}]
ARGUMENTS = {"path": "é.py", "limit": 40}


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes
    is_whole: bool

    def json(self):
        return json.loads(self.body)

    def events(self):
        lines = [line[5:].strip() for line in self.body.split(b"\n") if line.startswith(b"data:")]
        return [json.loads(line) for line in lines if line.startswith(b"{")]


def send(url, body=None, headers=None, method=None, target=None):
    """Returns the connection, with its response unread."""
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=120)
    if isinstance(body, dict):
        body = json.dumps(body).encode()
        headers = {"Content-Type": "application/json"} | (headers or {})
    target = target or url.removeprefix(f"{parts.scheme}://{parts.netloc}") or "/"
    connection.request(method or ("GET" if body is None else "POST"), target, body, headers or {})
    return connection


def fetch(url, body=None, headers=None, **options):
    connection = send(url, body, headers, **options)
    response = connection.getresponse()
    try:
        data, is_whole = response.read(), True
    except http.client.IncompleteRead as error:
        data, is_whole = error.partial, False
    connection.close()
    return Response(response.status, response.headers, data, is_whole)


@dataclass
class Chat:
    """A chat reply's first choice, as a client puts it together."""

    response: Response
    reasoning: str = ""
    content: str = ""
    calls: list = field(default_factory=list)
    finish: str | None = None
    error: dict | None = None

    @property
    def parsed_calls(self):
        return [(call["name"], json.loads(call["arguments"])) for call in self.calls]


def chat(proxy, headers=None, **fields):
    request = {"model": "laguna", "messages": QUESTION, "tools": TOOLS} | fields
    request = {key: value for key, value in request.items() if value is not None}
    reply = Chat(fetch(f"{proxy.url}/v1/chat/completions", request, headers))
    is_stream = "event-stream" in reply.response.headers["Content-Type"]
    for chunk in reply.response.events() if is_stream else [reply.response.json()]:
        reply.error = chunk.get("error", reply.error)
        for choice in chunk.get("choices", [])[:1]:
            part = choice.get("delta") or choice.get("message") or {}
            reply.reasoning += part.get("reasoning_content") or ""
            reply.content += part.get("content") or ""
            reply.finish = choice.get("finish_reason") or reply.finish
            for call in part.get("tool_calls") or ():
                if call.get("id"):
                    reply.calls.append(
                        {"id": call["id"], "name": call["function"]["name"], "arguments": ""}
                    )
                reply.calls[call.get("index", -1)]["arguments"] += call["function"].get(
                    "arguments", ""
                )
    return reply
