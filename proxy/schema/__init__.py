"""JSON Schema, read once: for the types of values, and for grammars that hold a model to it."""
