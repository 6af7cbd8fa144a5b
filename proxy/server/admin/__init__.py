"""The admin port: the inspector, metrics and health."""
