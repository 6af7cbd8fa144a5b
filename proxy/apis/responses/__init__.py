"""OpenAI's Responses API, stateless, answered through chat completions."""
