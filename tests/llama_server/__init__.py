"""Tests that need a real llama-server."""
