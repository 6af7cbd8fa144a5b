"""`chatsieve launch`: one command from a running engine to a working coding agent."""
