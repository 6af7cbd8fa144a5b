"""What to ask of an engine for one request, and how to read its reply."""
