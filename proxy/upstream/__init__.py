"""The HTTP client, and what llama-server and vLLM each need and can tell."""
