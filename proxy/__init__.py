"""chatsieve. The public surface is the command, the config file and HTTP, not these modules."""
