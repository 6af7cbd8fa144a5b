"""Tests that run the installed command, in front of a stand-in upstream."""
