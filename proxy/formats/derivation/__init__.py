"""Works out a dialect from the way in which a chat template renders a few small conversations.

probes.py holds the conversations, and turns.py cuts the model's own turns out of their renderings.
From those, regions.py finds the markers of reasoning, content and a turn's end, and calls.py those
of calls, with shapes.py for a call's inside. messages.py is for replies that are several messages,
and headers.py for those that a header routes. instructions.py makes up a turn for templates that
only describe a call. All of these give guesses, as the fields of a TOML dialect. readback.py judges
them, by running the real parser on the turns.
"""
