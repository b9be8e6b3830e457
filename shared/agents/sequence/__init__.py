"""The default agent. See docs/sequence.md."""
