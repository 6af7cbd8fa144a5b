"""Turns a JSON Schema into GBNF rules that allow the values which fit it. Begin at values.py."""
