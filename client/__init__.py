"""The device: one person's history, ranking and episodes."""
