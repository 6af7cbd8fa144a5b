"""The aiohttp handlers: the relay, the rewriting flow and the admin port."""
