"""Real Gradio apps in one process, each under a path of its own. The argument is the port.

Each app's "model" plays the script that was last posted to /script, and /seen tells what it got.
"""

import sys
import time
from functools import partial

import gradio as gr
import uvicorn
from fastapi import FastAPI

# Gradio 5 has pairs of texts by default, which cannot hold a thought.
AS_MESSAGES = {"type": "messages"} if gr.__version__.startswith("5.") else {}
ChatInterface, Chatbot = (partial(each, **AS_MESSAGES) for each in (gr.ChatInterface, gr.Chatbot))
server = FastAPI()
state = {"script": [], "seen": [], "ended": 0}


@server.post("/script")
def set_script(body: dict):
    state.update(script=body["steps"], seen=[], ended=0)


@server.get("/seen")
def seen():
    return state


def play(**inputs):
    """A number is a pause, {"error": ...} fails, and any other step is the output so far."""
    state["seen"].append(inputs)
    try:
        for step in state["script"]:
            if isinstance(step, float):
                time.sleep(step)
            elif isinstance(step, dict) and "error" in step:
                raise gr.Error(step["error"]) if step["error"] else KeyError("a bug")
            else:
                yield step
    finally:
        state["ended"] += 1


def as_messages(step):
    return [{"role": "assistant", "content": step}] if isinstance(step, str) else step


def stock():
    def reply(message, history, request: gr.Request):
        yield from play(message=message, history=history, headers=dict(request.headers))

    return ChatInterface(reply)


def unstreamed():
    return ChatInterface(lambda *given: list(play(message=given[0]))[-1]).queue(max_size=1)


def with_settings():
    def reply(prompt, history, system_message, max_tokens, top_p):
        yield from play(prompt=prompt, system=system_message, max_tokens=max_tokens, top_p=top_p)

    settings = [
        gr.Textbox("You are friendly.", label="System message"),
        gr.Slider(1, 2048, 512, step=1, label="Max new tokens"),
        gr.Slider(0.1, 1, 0.95, label="Top-p"),
    ]
    return ChatInterface(reply, additional_inputs=settings)


def blocks():
    def respond(box, session, chat, rules, limit, heat, effort, size):
        inputs = {"box": box, "chat": chat, "rules": rules, "limit": limit, "heat": heat}
        yield "", session, chat, gr.skip()
        asked = [*chat, {"role": "user", "content": box["text"]}]
        for step in play(**inputs, effort=effort, size=size):
            yield "", session, asked + as_messages(step), "Working"
        yield gr.skip(), session, gr.skip(), "Done"

    def retry(chat):
        yield chat

    with gr.Blocks() as app:
        chat, box, session, status = (
            Chatbot(),
            gr.MultimodalTextbox(),
            gr.State(7),
            gr.Markdown(),
        )
        settings = [
            gr.Textbox(label="System prompt"),
            gr.Slider(16, 4096, 1024, step=1, label="Max new tokens"),
            gr.Slider(0.1, 1.5, 0.7, label="Temperature"),
            gr.Radio(["Off", "Low", "High"], value="Low", label="Reasoning effort"),
            gr.Dropdown(["small", "large"], value="small", label="Model size"),
        ]
        for event in (box.submit, gr.Button().click):
            event(respond, [box, session, chat, *settings], [box, session, chat, status])
        chat.retry(retry, chat, chat)
        gr.Button().click(lambda: [], None, chat, api_name="clear")
    return app


def two_steps():
    """One function shows the user's message, and the next one answers the chat."""

    def user(message, history):
        return "", [*history, {"role": "user", "content": message}]

    def bot(history):
        for step in play(history=history):
            yield history + as_messages(step)

    with gr.Blocks() as app:
        chat, box = Chatbot(), gr.Textbox()
        box.submit(user, [box, chat], [box, chat]).then(bot, chat, chat)
    return app


def unclear():
    def ask(first, second):
        return "Done.", list(play(first=first, second=second))[-1]

    with gr.Blocks() as app:
        boxes = [gr.Textbox(label=label) for label in ("One", "Two", "Status", "Answer")]
        gr.Button().click(ask, boxes[:2], boxes[2:])
        gr.Button().click(lambda text: text, boxes[0], boxes[3], api_name="echo")
    return app


if __name__ == "__main__":
    for make in (stock, unstreamed, with_settings, blocks, two_steps, unclear):
        gr.mount_gradio_app(server, make(), f"/{make.__name__}", show_error=False)
    uvicorn.run(server, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
