"""A real llama-server, with a tiny model that wants to say exact texts."""

import os
import re
import shutil

import pytest

from tests.support.chooser import Chooser
from tests.support.processes import ROOT, Process, free_port, listens
from tests.support.talker import pick as pick
from tests.support.talker import token_id as token_id
from tests.support.talker import write_model
from tests.support.tiny_model import EOS_ID as EOS_ID
from tests.support.web import fetch


def required(program):
    """The program's path. Without it a test is skipped, except in CI."""
    path = shutil.which(program) or shutil.which(program, path=ROOT / ".tools/conda/bin")
    if not path:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(
            f"{program} is not on PATH"
        )
    return path


def dictate(model, text):
    """The request fields that force a text, with one token for each marker and other character."""
    pattern = "|".join([*map(re.escape, sorted(model.markers, key=len, reverse=True)), "."])

    def item(piece):
        # A token literal for part of a UTF-8 character aborts the server.
        is_token = piece in model.markers or piece.isascii()
        return f"<[{token_id(model, piece)}]>" if is_token else f'"\\U{ord(piece):08x}"'

    return {"grammar": "root ::= " + " ".join(map(item, re.findall(pattern, text, re.DOTALL)))}


class LlamaServer(Process):
    """With several `texts`, a request chooses one with `pick`. With none, the model babbles.

    A `Chooser` may stand in their place.
    """

    def __init__(
        self,
        folder,
        model,
        texts=(),
        *flags,
        port=None,
        parses=False,
        router=False,
        recurrent=False,
    ):
        program = required("llama-server")
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        # Another server may have the old file mapped.
        (folder / "first.gguf").unlink(missing_ok=True)
        if isinstance(texts, Chooser):
            texts.write(folder / "first.gguf", recurrent)
        else:
            write_model(folder / "first.gguf", model, texts, recurrent)
        argv = ["--port", self.port, "--threads", 1, "--seed", 1, *flags]
        argv += ["--models-dir", folder] if router else ["-m", folder / "first.gguf", "-a", "local"]
        argv += [] if parses else ["--skip-chat-parsing"]
        super().__init__(program, *argv, env={"LLAMA_CACHE": str(folder / "cache")})
        self.wait_for(lambda: listens(self.port) and fetch(f"{self.url}/health").status == 200)

    @property
    def is_old(self):
        """Whether this is a build from before December 2026. Its version number may not say."""
        return fetch(f"{self.url}/v1/chat/completions/input_tokens", {}).status == 404
