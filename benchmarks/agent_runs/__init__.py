"""Prompt tokens that real agents wait for in a whole run, beside those that were new."""
