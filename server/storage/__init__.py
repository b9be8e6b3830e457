"""The queue, and the checkpoints and catalogue that are stored with it."""
