"""A real llama-server for a GGUF file that the caller has, or has written."""

from tests.support.llama import required
from tests.support.processes import Process, free_port, listens
from tests.support.web import fetch

# Without flags the proxy takes the server's raw route, and with these its chat route.
SERVER_FLAGS = {"no flags": (), "the flag": ("--skip-chat-parsing", "--special")}


def serve(path, *flags):
    port = free_port()
    arguments = ("-m", path, "-a", "local", "--port", port, "--threads", 1, *flags)
    server = Process(required("llama-server"), *arguments)
    server.url = f"http://127.0.0.1:{port}"
    try:
        server.wait_for(lambda: listens(port) and fetch(f"{server.url}/health").status == 200, 120)
    except BaseException:
        server.stop()
        raise
    return server
