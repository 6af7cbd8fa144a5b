"""What every layer shares of the chat protocol: its requests, errors and event streams."""
