"""From people's own files to checked tables."""
