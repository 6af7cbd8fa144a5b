"""Chat Completions: what a request asks for, and the reply rewritten in place."""
