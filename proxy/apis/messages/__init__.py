"""Anthropic's Messages API, answered through chat completions."""
