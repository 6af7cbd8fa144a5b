"""The servers that generate text, one file each, and what they share: discovery and HTTP."""
