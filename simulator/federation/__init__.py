"""Drivers of a whole federation: in virtual time, or as real processes."""
