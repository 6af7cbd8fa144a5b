"""Raw model text in, events out. No I/O, and no model's markers: start at parser.py."""
