"""A Gradio chat app. `engine.py` is the way in."""
