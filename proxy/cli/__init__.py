"""The commands: flags, variables and the config file become settings."""
