"""The client-facing APIs: a request in, parser events out as bytes. No I/O."""
