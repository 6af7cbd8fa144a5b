"""The ways in which models write calls: the table of dialects, detection, and one file a format."""
