"""Warnings about a set-up, which hold for every request and so are worth one line of the log."""

import logging
from functools import lru_cache

log = logging.getLogger("chatsieve")


@lru_cache(maxsize=256)
def warn_once(message: str) -> None:
    log.warning(message)
