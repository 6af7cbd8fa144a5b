"""Servers that stop when their test ends."""

import pytest

from tests.support.llama import LlamaServer
from tests.support.processes import Proxy
from tests.support.stand_in import StandIn


@pytest.fixture
def keep():
    """Returns its argument, and stops it after the test."""
    kept = []
    yield lambda server: kept.append(server) or server
    for server in reversed(kept):
        server.stop()
    for server in kept:
        if isinstance(server, Proxy):
            assert "Traceback" not in server.log, server.log


@pytest.fixture
def upstream(keep):
    return keep(StandIn())


@pytest.fixture
def start_proxy(keep):
    return lambda upstream, *flags, **options: keep(
        Proxy(getattr(upstream, "url", upstream), *flags, **options)
    )


@pytest.fixture
def proxy(upstream, start_proxy):
    return start_proxy(upstream)


@pytest.fixture
def llama(keep, tmp_path):
    return lambda *arguments, **options: keep(LlamaServer(tmp_path, *arguments, **options))


@pytest.fixture
def config(tmp_path):
    """Writes a config file, and returns the flags that name it."""

    def write(text):
        (tmp_path / "chatsieve.toml").write_text(text)
        return "--config", tmp_path / "chatsieve.toml"

    return write
