"""Cheap devices, a tiny model, and processes to kill: for tests and benchmarks of the server."""
