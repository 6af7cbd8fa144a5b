"""The ways in which models write calls: the table of rows, detection, and one file a format."""
