"""Data sets: reading, querying, splitting and sampling."""
