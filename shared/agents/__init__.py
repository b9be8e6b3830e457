"""Agents: the protocol, and the two that are built in."""
