"""Tests that need nginx, systemd or curl."""
