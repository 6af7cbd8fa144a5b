"""Prompts on llama-server's disk, which outlive the server: `--save-prompts`.

The server can write a slot to a file and read it back, but can neither list nor delete its files.
So each model has a fixed set of file names, which are used again, and we keep an index of what each
file holds. The index has only digests.
"""

import asyncio
import os
import tempfile
import time
from pathlib import Path

from proxy.engines.client import Refusal
from proxy.engines.link import Link
from proxy.engines.model_info import digest
from proxy.engines.openai import Finding
from proxy.engines.prompt_cache import Outline
from proxy.jsonio import Json, as_object, dumps, load_object, objects_in, without
from proxy.warnings import warn_once
from proxy.wire.errors import ApiError

_TIMEOUT = 5.0


async def finding(link: Link) -> Finding:
    try:
        await link.post("/slots/0?action=none", {}, _TIMEOUT)
        has_folder = False
    except (ApiError, TimeoutError) as error:
        # Only a server with a folder gets as far as refusing the unknown action.
        has_folder = isinstance(error, Refusal) and error.status == 400
    flag, count = "start llama-server with --slot-save-path FOLDER", link.settings.save_prompts
    if count and not has_folder:
        return Finding("saved prompts", "llama-server has no folder for them", flag)
    if count:
        return Finding("saved prompts", f"up to {count}, listed in {_state_folder()}")
    how = "pass --save-prompts 4" if has_folder else f"{flag}, and pass --save-prompts 4"
    return Finding("saved prompts", f"off; to keep prompts across restarts, {how}")


class SavedPrompts:
    def __init__(self, link: Link, outline: Outline) -> None:
        self._link = link
        self._outline = outline
        model = digest([*link.info.sources.values()])[:16]
        self._names = [f"chatsieve-{model}-{n}.bin" for n in range(link.settings.save_prompts)]
        self._index = _state_folder() / f"prompts-{model}.json"

    async def find(self, wants_system: bool) -> tuple[str, Json] | None:
        """This conversation's file. With `wants_system`, else one that has its system prompt."""
        entries, outline = await self._read(), self._outline
        usable = [
            (name, entry)
            for name, entry in entries.items()
            if entry.get("system") == outline.system.hex() and (wants_system or self._is_own(entry))
        ]
        if usable:
            engine = await self._engine()
            usable = [(name, entry) for name, entry in usable if entry.get("engine") == engine]
        return max(usable, key=lambda each: self._rank(each[1]), default=None)

    async def restore(self, name: str, entry: Json, slot: int) -> bool:
        try:
            result = await self._link.post(f"/slots/{slot}?action=restore", {"filename": name})
        except Refusal:
            result = {}
        if result.get("n_restored") == entry["tokens"]:
            return True
        if result:  # someone else has written this file since
            await self._link.post(f"/slots/{slot}?action=erase", {})
        await self._write(name, None)
        return False

    async def save(self, slot: int) -> None:
        entries, outline = await self._read(), self._outline
        own = [name for name, entry in entries.items() if self._is_own(entry)]
        name = own[0] if own else min(self._names, key=lambda n: entries.get(n, {}).get("at", 0))
        entry = {"engine": await self._engine(), "system": outline.system.hex(), "at": time.time()}
        # Forgotten first, so that a file is never taken for what it held before.
        if not await self._write(name, None):
            return
        try:
            result = await self._link.post(f"/slots/{slot}?action=save", {"filename": name})
        except Refusal as refusal:
            hint = "it needs --slot-save-path" if refusal.status == 501 else "is its disk full?"
            warn_once(f"llama-server could not save a prompt ({refusal.status}); {hint}")
            return
        last = {"messages": len(outline.chain), "chain": outline.chain[-1].hex()}
        await self._write(name, entry | last | {"tokens": result["n_saved"]})

    def _is_own(self, entry: Json) -> bool:
        link = self._outline.chain[entry["messages"] - 1 : entry["messages"]]
        return [each.hex() for each in link] == [entry.get("chain")]

    def _rank(self, entry: Json) -> tuple[bool, int]:
        """Of another conversation's files, the smallest is read soonest."""
        return (True, entry["tokens"]) if self._is_own(entry) else (False, -entry["tokens"])

    async def _engine(self) -> str:
        """All that the numbers in a file depend on, as far as the server tells it."""
        link = self._link
        models = objects_in((await link.get("/v1/models", _TIMEOUT))["data"])
        # llama.cpp's router lists all of its models here, whichever are loaded.
        weights = [] if link.info.router == "llama-server" else [it.get("meta") for it in models]
        adapters = await link.get("/lora-adapters", _TIMEOUT)
        sizes = [as_object(each).get(key) for each in weights for key in ("size", "n_params")]
        return digest([link.info.identity, link.info.build, sizes, adapters])

    async def _read(self) -> dict[str, Json]:
        try:
            entries = load_object(await asyncio.to_thread(self._index.read_bytes)) or {}
        except OSError:
            return {}
        return {
            name: entry
            for name in self._names
            if (entry := as_object(entries.get(name)))
            and all(isinstance(entry.get(key), int | float) for key in ("messages", "tokens", "at"))
        }

    async def _write(self, name: str, entry: Json | None) -> bool:
        entries = without(await self._read(), name) | ({name: entry} if entry else {})
        try:
            await asyncio.to_thread(_replace, self._index, dumps(entries))
        except OSError as error:
            warn_once(
                f"prompts are not saved, as {self._index} cannot be written: {error.strerror}"
            )
            return False
        return True


def _state_folder() -> Path:
    if folder := os.environ.get("STATE_DIRECTORY"):  # as systemd sets it
        return Path(folder)
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "chatsieve")


def _replace(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        (new := Path(folder, path.name)).write_bytes(data)
        new.replace(path)
