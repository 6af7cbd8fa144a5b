"""Tests against real Gradio apps, on loopback."""
