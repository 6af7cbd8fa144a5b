"""The delimiter table and its loader."""
