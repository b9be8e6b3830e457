"""The HTTP API, its dashboard and its metrics."""
