"""vLLM. `engine.py` is the way in, and each route has a file of its own."""
