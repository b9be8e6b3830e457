"""The agent of the DARES paper. See docs/paper.md."""
