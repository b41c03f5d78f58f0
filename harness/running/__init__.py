"""Worker processes, and the order in which they get their work."""
